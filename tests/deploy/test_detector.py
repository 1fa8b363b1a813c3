import json
import shutil
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
import torch
from miniature import ENV, edit, mmssl, read
from mmdet.apis import inference_detector, init_detector
from shapes import CLASSES, draw, write_learner

from mmssl import load
from mmssl.errors import MmsslError
from mmssl.io.digest import file_digest
from mmssl.mmconfig.loading import load_config


def altered(learnt, change):
    checkpoint = torch.load(learnt / "run/best.pth", weights_only=True)
    change(manifest := json.loads(checkpoint["meta"]["deploy"]))
    checkpoint["meta"]["deploy"] = json.dumps(manifest)
    torch.save(checkpoint, learnt / "altered.pth")
    return learnt / "altered.pth"


def test_weights_alone_give_the_stock_answer(learnt):
    stock = init_detector(load_config(learnt / "detector.py"), str(learnt / "run/best.pth"), "random", "cpu")
    points = read(learnt, "run/summary.json")["best"]["operating"]
    detector = load(shutil.move(learnt / "run/best.pth", learnt / "alone.pth"))
    assert detector.classes == CLASSES
    assert detector.confidences == [points[name]["confidence"] for name in CLASSES] != [0.5] * 3
    assert all(point["precision"] > 0.6 and point["recall"] > 0.6 for point in points.values())

    cv2.imwrite(path := str(learnt / "large.png"), pixels := cv2.resize(draw(5)[0], (300, 200)))
    theirs, ours = inference_detector(stock, path).pred_instances[:2], detector.predict(path, confidence=0)
    assert sorted(theirs.labels.tolist()) == sorted(ours.labels[:2]) == sorted(row[0] for row in draw(5)[1])
    for box, score in zip(theirs.bboxes.numpy(), theirs.scores.tolist()):
        assert ((np.abs(ours.boxes - box).max(1) < 1.5) & (np.abs(ours.scores - score) < 0.02)).any()
    sure = detector.predict(pixels)
    assert 0 < len(sure) < len(ours)
    assert sure.scores.tolist() == [s for s, n in zip(ours.scores, ours.labels) if s >= detector.confidences[n]]
    for wrong in (pixels[..., 0], pixels / 255, pixels[:0], None):
        with pytest.raises(MmsslError, match="uint8 array"):
            detector.predict(wrong)

    by_pillow = dict(type="LoadImageFromFile", imdecode_backend="pillow")
    shutil.move(learnt / "alone.pth", learnt / "run/best.pth")
    other = load(altered(learnt, lambda manifest: manifest["pipeline"][0].update(by_pillow)))
    assert other.predict(pixels).scores == pytest.approx(sure.scores)


def test_ids_and_confidences_are_in_the_file_that_the_digest_names_and_come_out_the_same_again(learnt):
    def renumber(content):
        for part, key in (("categories", "id"), ("annotations", "category_id")):
            for entry in content[part]:
                entry[key] *= 10

    for split in ("labeled", "val", "test"):
        edit(learnt / f"data/{split}.json", renumber)
    config = write_learner(learnt, learnt / "data", teachers=[str(learnt / "run/best.pth")], num_rounds=0)
    for name in "ab":
        mmssl("train", config, "--work-dir", learnt / name)
    assert (learnt / "a/best.pth").read_bytes() == (learnt / "b/best.pth").read_bytes()
    assert file_digest(learnt / "a/best.pth") == read(learnt, "a/teacher_1/stage.json")["weights"]

    images = "--images", learnt / "data/val.json", "--image-dir", learnt / "data/val"
    mmssl("predict", learnt / "a/best.pth", *images, "--out", learnt / "found.json")
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(learnt / "data/val.json")
    judge = COCOeval(truth, truth.loadRes(read(learnt, "found.json")), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert 0.6 < judge.stats[1] == pytest.approx(read(learnt, "a/summary.json")["best"]["scores"]["AP50"], abs=0.04)


def test_drawing_shows_confident_boxes_and_replaces_nothing_foreign(learnt):
    images, drawn, out = learnt / "images", learnt / "drawn", learnt / "found.json"
    (images / "more").mkdir(parents=True)
    for name in ("a.jpg", "more/a.png"):
        cv2.imwrite(str(images / name), pixels := cv2.resize(draw(5)[0], (1200, 800)))
    (images / "broken.jpg").write_text("no image")

    def marked(weights, folder=drawn):
        mmssl("predict", weights, "--images", images, "--out", out, "--draw", folder)
        return np.abs(cv2.imread(str(folder / "a_2.jpg")).astype(int) - pixels).max(2) > 50

    marks = marked(learnt / "run/best.pth")
    assert sorted(file.name for file in drawn.iterdir()) == ["a.jpg", "a_2.jpg"]
    results = read(out)
    assert {result["file_name"] for result in results} == {"a.jpg", "more/a.png"}
    x, y, _, height = map(int, max(results, key=lambda r: (r["image_id"], r["score"]))["bbox"])
    assert marks[y : y + height, x : x + 3].any(1).mean() > 0.5
    assert not marked(altered(learnt, lambda manifest: manifest.update(confidences=[1.0] * 3))).any()
    assert read(out) == results

    before = (images / "a.jpg").read_bytes()
    with pytest.raises(SystemExit, match=r"a\.jpg is one of the inputs"):
        marked(learnt / "run/best.pth", images)
    for file in (drawn / "a_2.jpg", out):
        file.write_bytes(before)
        with pytest.raises(SystemExit, match=f"{file.name} exists, and mmssl did not write it"):
            marked(learnt / "run/best.pth")
        assert file.read_bytes() == before == (images / "a.jpg").read_bytes()


def test_a_file_cannot_name_code_or_paths(learnt, monkeypatch):
    (learnt / "mine").mkdir()
    (learnt / "mine/__init__.py").write_text(f"open({str(learnt / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(learnt)
    changes = [
        lambda m: m.update(scope="mine"),
        lambda m: m["model"]["neck"].update(_scope_="mine"),
        lambda m: m["model"]["neck"].update(type="mine"),
        lambda m: m["model"]["neck"].update(type="mine.ChannelMapper"),
        lambda m: m["model"]["neck"].update(type="mmdet.BertModel"),
        lambda m: m["model"]["test_cfg"]["nms"].update(type="print"),
        lambda m: m["model"].update(teacher_config="mine/__init__.py"),
        lambda m: m["model"]["backbone"].update(init_cfg={"()": [dict(checkpoint="weights")]}),
        lambda m: m["pipeline"].insert(1, dict(type="builtins.print")),
        lambda m: m["pipeline"][0].update(backend_args=dict(backend="petrel")),
    ]
    for change in changes:
        with pytest.raises(MmsslError, match="Give the config"):
            load(altered(learnt, change)).predict(draw(5)[0])
    assert not (learnt / "ran").exists()
    with_config = load(learnt / "altered.pth", learnt / "config.py")
    whole_path = dict(type="mmdet.models.necks.ChannelMapper")
    pure = load(altered(learnt, lambda m: m["model"]["neck"].update(whole_path)))
    assert with_config.predict(draw(5)[0]).scores.tolist() == pure.predict(draw(5)[0]).scores.tolist() != []


def test_older_weights_and_wrong_arguments_get_a_message(learnt):
    checkpoint = torch.load(learnt / "run/best.pth", weights_only=True)
    del checkpoint["meta"]["deploy"]
    torch.save(checkpoint, old := learnt / "old.pth")
    rest = "--images", learnt / "data/val/val_01.jpg", "--out", learnt / "found.json"
    for arguments, message in {
        (old,): "earlier mmssl.*--config",
        (altered(learnt, dict.clear),): "damaged",
        (learnt / "config.py",): "at least one teacher",
        (old, "--sizes", 64): "need the form",
        (learnt / "config.py", old, "--draw", learnt): "one weights file",
    }.items():
        with pytest.raises(SystemExit, match=message):
            mmssl("predict", *arguments, *rest)
    mmssl("predict", old, "--config", learnt / "config.py", *rest)
    assert read(learnt, "found.json")


def test_importing_loads_no_torch():
    code = "import sys; from mmssl import load; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, env=ENV)


def test_weights_alone_predict_a_video(converged):
    with av.open(str(converged / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", 1, width=96, height=64, options=dict(crf="10"))
        for frame in [*(av.VideoFrame.from_ndarray(draw(seed)[0], "bgr24") for seed in range(3)), None]:
            container.mux(stream.encode(frame))
    mmssl("predict", converged / "run/best.pth", "--images", converged / "clip.mp4", "--out", converged / "found.json")
    found = sorted(read(converged, "found.json"), key=lambda box: -box["score"])
    for seed in range(3):
        best = next(box for box in found if box["file_name"].endswith(f"clip_00000{seed}.jpg"))
        assert any(
            row[0] + 1 == best["category_id"] and np.allclose(row[1:], best["bbox"], atol=6) for row in draw(seed)[1]
        )
