"""The whole method through tools/train.py, and the commands that use its results."""

import json
import shutil

import pytest
import torch
from miniature import ANY_BOX, mmssl, read, tool, write_config
from pycocotools.coco import COCO

STAGES = ["teacher_1", "teacher_2", "round_1", "round_2", "baseline/round_1", "baseline/round_2"]
TENSORBOARD = "visualizer = dict(vis_backends=[dict(type='TensorboardVisBackend')])"


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("miniature")
    config = write_config(
        folder, scenes, TENSORBOARD, baseline=True, rotate_folds=True, pool_truth=str(scenes / "pool.json")
    )
    return config, folder / "run", tool("train.py", config).stdout


@pytest.fixture
def moved(finished, tmp_path):
    return finished[0], shutil.copytree(finished[1], tmp_path / "moved")


def names(*parts):
    return {image["file_name"].rpartition("/")[2] for image in read(*parts)["images"]}


def stamps(run):
    return {file: file.stat().st_mtime_ns for pattern in ("*.pth", "*.npz") for file in run.rglob(pattern)}


def test_the_run_folder_tells_the_story(finished):
    _, run, output = finished
    summary = read(run, "summary.json")
    stages = {stage["name"]: stage for stage in summary["stages"]}
    assert summary["finished"] and list(stages) == STAGES
    assert all(name in output.rpartition("scored on")[2] for name in [*STAGES, "Tricycle"])
    best = max(STAGES[:4], key=lambda name: stages[name]["scores"]["mAP"])
    assert (run / "best.pth").read_bytes() == (run / best / "weights.pth").read_bytes()
    final = summary["final"]
    assert (final["images"], final["used_for_selection"], final["reference"]["is_baseline"]) == (
        "test set",
        False,
        True,
    )
    assert final["gain"]["gain"] == pytest.approx(final["scores"]["mAP"] - final["reference"]["scores"]["mAP"])
    assert 0 <= stages["round_1"]["labels"]["classes"]["Car"]["recall"] <= 1
    assert "Did it help?" in (run / "report.html").read_text()
    for checkpoint in run.rglob("*.pth"):
        assert torch.load(checkpoint, weights_only=True)["state_dict"]


def test_folds_rotate_and_the_baseline_matches(finished):
    run = finished[1]
    trained = {stage: names(run, stage, "inputs/labeled.json") for stage in STAGES}
    assert not trained["teacher_1"] & trained["teacher_2"] and len(trained["teacher_1"] | trained["teacher_2"]) == 12
    for number in (1, 2):
        twins = f"round_{number}", f"baseline/round_{number}"
        assert trained[twins[0]] == trained[twins[1]] == trained[f"teacher_{number}"]
        assert read(run, twins[0], "stage.json")["schedule"] == read(run, twins[1], "stage.json")["schedule"]
        assert "pseudo_file=None" in next((run / twins[1]).glob("*.py")).read_text()


def test_pseudo_labels_are_coco_with_scores(finished):
    labels = COCO(str(finished[1] / "round_1" / "pseudo_labels.json"))
    assert labels.imgs and all(image["file_name"].startswith("pool_") for image in labels.imgs.values())
    assert labels.anns and all(0 < box["score"] <= 1 and box["area"] > 0 for box in labels.anns.values())


def test_the_visualizer_gets_one_curve_across_rounds(finished):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = finished[1]
    curve = EventAccumulator(str(next(run.glob("*/vis_data")))).Reload().Scalars("self_training/AP50")
    scores = {stage["name"]: stage["scores"]["AP50"] for stage in read(run, "summary.json")["stages"]}
    assert [point.step for point in curve] == [0, 1, 2]
    assert [point.value for point in curve] == pytest.approx([scores[s] for s in ("teacher_1", "round_1", "round_2")])


def test_a_moved_run_redoes_nothing(moved):
    config, run = moved
    before = stamps(run)
    mmssl("train", config, "--work-dir", run, "--resume")
    assert stamps(run) == before and read(run, "summary.json")["finished"]


@pytest.mark.parametrize(
    ("option", "named"),
    [("optim_wrapper.optimizer.lr=0.1", "teacher_1.*optim_wrapper"), ("train_cfg.max_pool=5", "round_1.*pool")],
)
def test_other_settings_are_named_and_nothing_is_lost(moved, option, named):
    config, run = moved
    before = stamps(run)
    with pytest.raises(SystemExit, match=named):
        mmssl("train", config, "--work-dir", run, "--cfg-options", option)
    assert stamps(run) == before


def test_new_thresholds_reuse_the_predictions(moved):
    config, run = moved
    before = {file: stamp for file, stamp in stamps(run / "round_1").items() if file.suffix == ".npz"}
    options = "train_cfg.rpg.filter.num_images=7", "train_cfg.overwrite=True", "train_cfg.stages=round_1"
    mmssl("train", config, "--work-dir", run, "--cfg-options", *options)
    assert before.items() <= stamps(run).items() and len(names(run, "round_1/pseudo_labels.json")) == 7
    assert "round_2" not in [stage["name"] for stage in read(run, "summary.json")["stages"]]  # built on the old one


def test_thresholds_above_every_score_show_the_best_scores(finished, scenes, tmp_path):
    teachers = [str(finished[1] / "teacher_1" / "weights.pth")]
    config = write_config(tmp_path, scenes, teachers=teachers, rpg=dict(filter=dict(image_thresholds=0.99, **ANY_BOX)))
    with pytest.raises(SystemExit, match=r"Car: best score 0\.\d+; threshold 0\.99"):
        mmssl("train", config)
    assert (tmp_path / "run" / "teacher_1" / "weights.pth").read_bytes() == (tmp_path / "run" / "best.pth").read_bytes()
    assert not read(tmp_path, "run/summary.json")["finished"] and (tmp_path / "run" / "report.html").exists()


def test_rounds_stop_when_the_holdout_does_not_improve(scenes, tmp_path):
    config = write_config(tmp_path, scenes, num_teachers=1, num_rounds=4, patience=1)
    mmssl("train", config, "--cfg-options", "train_cfg.stages=teacher_1")
    record = read(tmp_path, "run/teacher_1/stage.json")
    record["scores"]["mAP"] = 1.0
    (tmp_path / "run/teacher_1/stage.json").write_text(json.dumps(record))
    mmssl("train", config)
    summary = read(tmp_path, "run/summary.json")
    assert summary["finished"] and [stage["name"] for stage in summary["stages"]] == ["teacher_1", "round_1"]
    assert summary["best"]["stage"] == "teacher_1" and "round_1 is worse than teacher_1" in " ".join(summary["notes"])


def test_divergence_names_the_stage_and_leaves_no_checkpoint(scenes, tmp_path):
    config = write_config(tmp_path, scenes, "optim_wrapper = dict(optimizer=dict(lr=1e30))")
    with pytest.raises(SystemExit, match="diverged in teacher_1"):
        mmssl("train", config)
    assert not list(tmp_path.rglob("*.pth"))


def test_test_gives_the_summary_score(finished, scenes, tmp_path, capsys):
    config, run, _ = finished
    mmssl("test", config, run / "best.pth", "--work-dir", tmp_path, "--json-prefix", tmp_path / "out")
    capsys.readouterr()
    mmssl("eval", scenes / "test.json", tmp_path / "out.bbox.json", "--json")
    assert json.loads(capsys.readouterr().out)["AP50"] == pytest.approx(
        read(run, "summary.json")["final"]["scores"]["AP50"], abs=1e-3
    )


def test_label_is_the_loops_labelling_and_skips_broken_and_leaked_images(finished, scenes, tmp_path):
    config, run, _ = finished
    teachers = [run / f"teacher_{number}" / "weights.pth" for number in (1, 2)]
    mmssl("label", config, *teachers, "--unlabeled", scenes / "pool", "--out", tmp_path / "clean.json")
    assert read(tmp_path, "clean.json") == read(run, "round_1/pseudo_labels.json")

    pool = shutil.copytree(scenes / "pool", tmp_path / "pool")
    (pool / "z empty.jpg").touch()
    (pool / "z cut.JPG").write_bytes((pool / "pool_00001.jpg").read_bytes()[:900])
    shutil.copy(scenes / "val" / "val_00001.jpg", pool / "z leak.jpg")
    mmssl("label", config, *teachers, "--unlabeled", pool, "--out", tmp_path / "messy.json")
    assert names(tmp_path, "messy.json") == names(tmp_path, "clean.json")


def test_outside_predictions_join_the_fusion(finished, scenes, tmp_path):
    config, run, _ = finished
    sure = [dict(image_id="pool_00003.jpg", category_id=6, bbox=[10, 20, 30, 40], score=1.0)]
    (tmp_path / "outside.json").write_text(json.dumps(sure))
    config = write_config(
        tmp_path,
        scenes,
        rpg=dict(outside=[dict(results=str(tmp_path / "outside.json"), weight=3)], filter=dict(box_thresholds=0.7)),
    )
    mmssl("label", config, run / "best.pth", "--unlabeled", scenes / "pool", "--out", tmp_path / "out.json")
    (box,) = [box for box in read(tmp_path, "out.json")["annotations"] if not box["iscrowd"]]
    assert (box["image_id"], box["category_id"]) == (3, 6)
    assert box["score"] == pytest.approx(0.75, abs=0.02) and box["bbox"] == pytest.approx([10, 20, 30, 40], abs=1)


def test_predict_keeps_the_ids_of_a_coco_file(finished, scenes, tmp_path):
    config, run, _ = finished
    images = [dict(id="img_a", file_name="test_00001.jpg"), dict(id=70, file_name="test_00002.jpg")]
    (tmp_path / "images.json").write_text(json.dumps(dict(images=images)))
    arguments = "--images", tmp_path / "images.json", "--image-dir", scenes / "test", "--out", tmp_path / "out.json"
    mmssl(
        "predict",
        config,
        run / "best.pth",
        *arguments,
        "--sizes",
        96,
        160,
        "--cfg-options",
        "model.test_cfg.score_thr=0.0001",
    )
    assert {result["image_id"] for result in read(tmp_path, "out.json")} == {"img_a", 70}
    assert sorted(file.name for file in tmp_path.iterdir()) == ["images.json", "out.json"]


def test_the_hook_labels_after_an_ordinary_run(scenes, tmp_path):
    hook = dict(type="mmssl.RPGHook", unlabeled=str(scenes / "pool"), filter=dict(num_images=5, **ANY_BOX))
    (tmp_path / "plain.py").write_text(
        f"_base_ = 'mmssl::demo/detector.py'\ndata_root = {str(scenes)!r}\nsteps = 2\nbatch_size = 2\n"
        f"custom_hooks = [{hook!r}]\n"
    )
    mmssl("train", tmp_path / "plain.py", "--work-dir", tmp_path / "run")
    assert len(names(tmp_path, "run/pseudo_labels.json")) == 5


def test_check_prints_the_plan_and_writes_nothing(scenes, tmp_path, capsys):
    mmssl("check", write_config(tmp_path, scenes, round_steps=7))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["teacher_2", "6", "-", "4"] in lines and ["round_1", "12", "up", "to", "20", "7"] in lines
    assert "YOLOv5Head" in next(line for line in lines if line[:1] == ["Uncertain"])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train_cfg.num_round=3", "Did you mean 'num_rounds'"),
        ("train_cfg.num_folds=50", "cannot be cut into 50"),
        ("train_cfg.unlabeled=nowhere", "nowhere"),
        ("train_cfg.rpg.size=[1,2]", "Did you mean 'sizes'"),
        ("train_cfg.rpg.filter.image_thresholds.Bus=0.5", "names 'Bus'"),
        ("train_cfg.teachers=missing.pth", "missing.pth"),
        ("train_cfg.group_field=clip", "names no group"),
        ("train_cfg.stages=round_1", "needs teacher_1"),
        ("classes=[Car,Lorry]", "Lorry"),
        ("model.backbone.type=Nothing", "unknown type: Nothing"),
    ],
)
def test_mistakes_give_one_message_before_any_training(scenes, tmp_path, option, message):
    with pytest.raises(SystemExit, match=message):
        mmssl("train", write_config(tmp_path, scenes), "--cfg-options", option)
    assert not list(tmp_path.rglob("*.pth"))
