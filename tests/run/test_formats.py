"""VOC sets, videos and `--format`, through the commands."""

import json

import av
import pytest
from miniature import mmssl
from shapes import CLASSES, draw, write_detector, write_learner

from mmssl.io.annotations import read_annotations
from mmssl.io.export import write_set


def save_clip(path, seeds):
    """Two frames a second."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 2, width=96, height=64, options=dict(crf="10"))
        for frame in [*(av.VideoFrame.from_ndarray(draw(seed)[0], "bgr24") for seed in seeds), None]:
            container.mux(stream.encode(frame))


def test_a_run_on_voc_sets_and_videos(learnt, capsys):
    data, extra = learnt / "data", ""
    for split, loader in (("labeled", "train"), ("val", "val"), ("test", "test")):
        write_set(data / f"voc_{split}", read_annotations(data / f"{split}.json", data / split), "voc")
        extra += f"{loader}_dataloader['dataset'].update(ann_file='voc_{split}', data_prefix=dict(img='absent'))\n"
    for number in (1, 2):
        save_clip(data / f"clips/{number}.mp4", range(10 * number, 10 * number + 6))
    best, run = learnt / "run/teacher_1/weights.pth", learnt / "second"
    loop = dict(unlabeled=str(data / "clips"), video_fps=2, teachers=[str(best)], num_teachers=None, round_steps=2)
    config = write_learner(learnt, data, extra, **loop)
    mmssl("train", config, "--work-dir", run)
    stages = [json.loads((folder / "teacher_1/stage.json").read_text()) for folder in (learnt / "run", run)]
    assert stages[0]["scores"] == stages[1]["scores"]
    assert json.loads((run / "round_1/stage.json").read_text())["labels"]["pool_images"] == 12
    pseudo = read_annotations(run / "round_1/pseudo_labels.json", run / "pool/frames", check_images=True)
    assert {image.fields["group"] for image in pseudo.images} == {"1.mp4", "2.mp4"}

    mmssl("predict", config, best, "--images", data / "val", "--sizes", 96, "--out", learnt / "found.json")
    capsys.readouterr()
    mmssl("eval", data / "voc_val", learnt / "found.json", "--json")
    assert json.loads(capsys.readouterr().out)["mAP"] == pytest.approx(stages[0]["scores"]["mAP"], abs=0.05)
    on_val = "--cfg-options", "test_dataloader.dataset.ann_file=voc_val"
    mmssl("test", learnt / "detector.py", best, "--work-dir", learnt / "tested", *on_val)
    assert f"{stages[0]['scores']['mAP']:.4f}" in capsys.readouterr().out


def test_the_hook_takes_frames_at_its_own_rate(shapes, tmp_path):
    save_clip(tmp_path / "clip.mp4", range(6))
    hook = dict(type="mmssl.RPGHook", unlabeled=str(tmp_path / "clip.mp4"), video_fps=2, sizes=1.0)
    mmssl("train", write_detector(tmp_path / "plain.py", shapes, f"custom_hooks = [{hook!r}]"), "--work-dir", tmp_path)
    assert len(read_annotations(tmp_path / "pseudo_labels.json").images) > 3


def test_label_writes_a_set_and_predict_names_frames(learnt):
    save_clip(learnt / "clip.mp4", range(6))
    model = learnt / "config.py", learnt / "run/best.pth", "--sizes", 96
    for out, options in (("set.json", ()), ("set", ("--format", "yolo"))):
        mmssl("label", *model, "--unlabeled", learnt / "clip.mp4", "--video-fps", 2, "--out", learnt / out, *options)
    plain, exported = read_annotations(learnt / "set.json"), read_annotations(learnt / "set/data.yaml")
    assert exported.classes == CLASSES and len(exported.images) == len(plain.images) > 3
    assert sum(len(image.boxes) for image in exported.images) == plain.box_counts().sum()
    with pytest.raises(SystemExit, match="did not write"):
        mmssl("label", *model, "--unlabeled", learnt / "clip.mp4", "--out", learnt / "data/pool", "--format", "voc")

    mmssl("predict", *model, "--images", learnt / "clip.mp4", "--out", learnt / "found.json")
    names = {box["file_name"].rpartition("/")[2] for box in json.loads((learnt / "found.json").read_text())}
    assert names == {f"clip_00000{number}.jpg" for number in (0, 2, 4)}
