"""The whole method through tools/train.py, on a detector that learns, and the commands that use its results."""

import json
import shutil

import cv2
import pytest
import torch
from miniature import edit, mmssl, names, read, stamps, tool
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapes import write_detector, write_learner

STAGES = ["teacher_1", "teacher_2", "round_1", "round_2", "baseline/round_1", "baseline/round_2"]
TENSORBOARD = "visualizer = dict(type='Visualizer', vis_backends=[dict(type='TensorboardVisBackend')])"
LOOP = dict(
    rpg=dict(sizes=(0.8, 1.0, 1.25)), rotate_folds=True, num_folds=4, num_teachers=2, num_rounds=2, baseline=True
)


@pytest.fixture(scope="module")
def finished(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    config = write_learner(folder, shapes, TENSORBOARD, pool_truth=str(shapes / "pool.json"), **LOOP)
    return config, folder / "run", tool("train.py", config).stdout


def coco_scores(truth, results):
    coco = COCO(str(truth))
    run = COCOeval(coco, coco.loadRes(str(results)), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run.stats[:2].tolist()


def test_the_run_folder_tells_the_story(finished, shapes):
    _, run, output = finished
    summary = read(run, "summary.json")
    scores = {stage["name"]: stage["scores"] for stage in summary["stages"]}
    assert summary["finished"] and list(scores) == STAGES and min(own["mAP"] for own in scores.values()) > 0.4
    assert len({own["AP"] for own in scores.values()}) == len(STAGES)
    assert all(name in output.rpartition("scored on")[2] for name in [*STAGES, "green"])
    assert not any(stage["trained_on_scored_images"] for stage in summary["stages"])
    best, ours, rival = (
        max(part, key=lambda name: scores[name]["mAP"]) for part in (STAGES, STAGES[:4], STAGES[:2] + STAGES[4:])
    )
    assert (run / "best.pth").read_bytes() == (run / best / "weights.pth").read_bytes()

    final = summary["final"]
    assert (final["stage"], final["reference"]["stage"], final["images"]) == (ours, rival, "test set")
    assert final["reference"]["is_baseline"] and not final["used_for_selection"]
    for side in (final, final["reference"]):
        expected = coco_scores(shapes / "test.json", next((run / side["stage"]).glob("results_test_*.json")))
        assert [side["scores"]["AP"], side["scores"]["mAP"]] == pytest.approx(expected, abs=1e-6)
    assert final["gain"]["gain"] == pytest.approx(final["scores"]["mAP"] - final["reference"]["scores"]["mAP"])
    assert "Did it help?" in (run / "report.html").read_text()
    for checkpoint in run.rglob("*.pth"):
        assert torch.load(checkpoint, weights_only=True)["state_dict"]


def test_the_stack_speaks_in_the_stage_logs_alone(finished):
    _, run, output = finished
    log = next(run.glob("round_1/*/*.log")).read_text()
    for chatter in ("Iter(train)", "Loads checkpoint by", "will be deprecated", "Checkpoints will be saved"):
        assert chatter not in output
    assert "Iter(train)" in log and "Loads checkpoint by" in log and "The run will take about" in output


def test_folds_rotate_and_the_baseline_matches(finished):
    run = finished[1]
    trained = {stage: names(run, stage, "inputs/labeled.json") for stage in STAGES}
    assert (
        len(trained["teacher_1"] & trained["teacher_2"]) == 8 and len(trained["teacher_1"] | trained["teacher_2"]) == 16
    )
    for number in (1, 2):
        twins = f"round_{number}", f"baseline/round_{number}"
        assert trained[twins[0]] == trained[twins[1]] == trained[f"teacher_{number}"]
        assert read(run, twins[0], "stage.json")["steps"] == read(run, twins[1], "stage.json")["steps"] == 30
        assert "pseudo_file=None" in next((run / twins[1]).glob("*.py")).read_text()


def test_pseudo_labels_are_coco_and_as_good_as_the_summary_says(finished, shapes):
    labels, truth = COCO(str(finished[1] / "round_1/pseudo_labels.json")), COCO(str(shapes / "pool.json"))
    assert all(0 < box["score"] <= 1 and box["area"] > 0 for box in labels.anns.values())
    run = COCOeval(truth, truth.loadRes([box for box in labels.anns.values() if not box["iscrowd"]]), "bbox")
    run.params.imgIds, run.params.areaRng = list(labels.imgs), run.params.areaRng[:1]
    run.evaluate()
    stats = read(finished[1], "round_1/stage.json")["labels"]["classes"]
    for number, own in enumerate(stats.values(), 1):
        images = [image for image in run.evalImgs if image and image["category_id"] == number]
        hits = sum((image["dtMatches"][0] > 0).sum() for image in images)
        assert own["precision"] == hits / sum(len(image["dtIds"]) for image in images) > 0.6
        assert own["recall"] == hits / sum(len(image["gtIds"]) for image in images) > 0.4


def test_the_visualizer_gets_one_curve_across_rounds(finished):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = finished[1]
    curve = EventAccumulator(str(next(run.glob("*/vis_data")))).Reload().Scalars("self_training/AP")
    scores = {stage["name"]: stage["scores"]["AP"] for stage in read(run, "summary.json")["stages"]}
    assert [point.step for point in curve] == [0, 1, 2]
    assert [point.value for point in curve] == pytest.approx([scores[s] for s in ("teacher_1", "round_1", "round_2")])


def test_a_better_baseline_becomes_best_pth_and_the_run_says_so(finished, tmp_path, capsys):
    run = shutil.copytree(finished[1], tmp_path / "moved")
    before = stamps(run, "weights.pth", "*.npz")
    edit(run / "baseline/round_2/stage.json", lambda record: record["scores"].update(mAP=1.5))
    mmssl("train", finished[0], "--work-dir", run, "--resume")
    assert (run / "best.pth").read_bytes() == (run / "baseline/round_2/weights.pth").read_bytes()
    assert "so best.pth is baseline/round_2" in capsys.readouterr().out
    assert stamps(run, "weights.pth", "*.npz") == before


def test_test_gives_the_summary_score(finished, shapes, tmp_path, capsys):
    config, run, _ = finished
    final = read(run, "summary.json")["final"]
    mmssl(
        "test", config, run / final["stage"] / "weights.pth", "--work-dir", tmp_path, "--json-prefix", tmp_path / "out"
    )
    capsys.readouterr()
    mmssl("eval", shapes / "test.json", tmp_path / "out.bbox.json", "--json")
    assert json.loads(capsys.readouterr().out)["AP"] == pytest.approx(final["scores"]["AP"], abs=1e-6)


def test_label_is_the_loops_labelling_and_skips_broken_and_leaked_images(finished, shapes, tmp_path):
    config, run, _ = finished
    teachers = [run / f"teacher_{number}" / "weights.pth" for number in (1, 2)]
    pool = shutil.copytree(shapes / "pool", tmp_path / "pool")
    (pool / "z empty.jpg").touch()
    (pool / "z cut.JPG").write_bytes((pool / "pool_01.jpg").read_bytes()[:900])
    cv2.imwrite(str(pool / "z leak.png"), cv2.resize(cv2.imread(str(shapes / "val/val_01.jpg")), (150, 100)))
    soft = "--cfg-options", "train_cfg.rpg.soft=True"
    mmssl("label", config, *teachers, "--unlabeled", pool, "--out", tmp_path / "labels.json", *soft)
    assert read(tmp_path, "labels.json") == read(run, "round_1/pseudo_labels.json")


def test_thresholds_above_every_score_show_the_best_scores(learnt):
    teachers, run = [str(learnt / "run/teacher_1/weights.pth")], learnt / "other"
    config = write_learner(learnt, learnt / "data", teachers=teachers, rpg=dict(filter=dict(image_thresholds=0.99)))
    with pytest.raises(SystemExit, match=r"red: best score 0\.\d+; threshold 0\.99"):
        mmssl("train", config, "--work-dir", run)
    assert (run / "teacher_1" / "weights.pth").read_bytes() == (run / "best.pth").read_bytes()
    assert not read(run, "summary.json")["finished"] and (run / "report.html").exists()


def test_rounds_stop_when_the_holdout_does_not_improve(learnt):
    edit(learnt / "run/teacher_1/stage.json", lambda record: record["scores"].update(mAP=1.5))
    mmssl("train", write_learner(learnt, learnt / "data", num_rounds=4, patience=1))
    summary = read(learnt, "run/summary.json")
    assert summary["finished"] and [stage["name"] for stage in summary["stages"]] == ["teacher_1", "round_1"]
    assert summary["best"]["stage"] == "teacher_1" and "round_1 is worse than teacher_1" in " ".join(summary["notes"])


def test_predictions_for_a_folder_keep_their_images_when_it_grows(learnt):
    pool, arguments = learnt / "data/pool", (learnt / "config.py", learnt / "run/best.pth")
    mmssl("predict", *arguments, "--images", pool, "--out", learnt / "found.json")
    found = read(learnt, "found.json")
    for name in ("a.jpg", "b.jpg"):
        cv2.imwrite(str(pool / name), cv2.imread(str(pool / "pool_01.jpg"))[::-1])
    rpg = dict(sizes=1.0, outside=dict(results=str(learnt / "found.json"), weight=999), filter=dict(box_thresholds=0.2))
    write_learner(learnt, learnt / "data", rpg=rpg)
    mmssl("label", *arguments, "--unlabeled", pool, "--out", learnt / "labels.json")
    labels = read(learnt, "labels.json")
    name_of, boxes = (
        {i["id"]: i["file_name"] for i in labels["images"]},
        [b for b in labels["annotations"] if not b["iscrowd"]],
    )
    assert len(boxes) > 10
    for box in boxes:
        own = [result["bbox"] for result in found if result["file_name"] == name_of[box["image_id"]]]
        assert pytest.approx(box["bbox"], abs=4) in own  # the fusion also merges neighbours


def test_predict_keeps_the_ids_of_a_coco_file(learnt):
    images, folder = [dict(id="img_a", file_name="test_01.jpg"), dict(id=70, file_name="test_02.jpg")], learnt / "new"
    folder.mkdir()
    (folder / "images.json").write_text(json.dumps(dict(images=images)))
    arguments = "--images", folder / "images.json", "--image-dir", learnt / "data/test", "--out", folder / "out.json"
    mmssl("predict", learnt / "config.py", learnt / "run/best.pth", *arguments, "--sizes", 80, 112)
    assert {(result["image_id"], len(result)) for result in read(folder, "out.json")} == {("img_a", 4), (70, 4)}
    assert sorted(file.name for file in folder.iterdir()) == ["images.json", "out.json"]


def test_the_hook_labels_after_an_ordinary_run(shapes, tmp_path):
    hook = dict(type="mmssl.RPGHook", unlabeled=str(shapes / "pool"), sizes=1.0, filter=dict(num_images=5))
    config = write_detector(tmp_path / "plain.py", shapes, f"custom_hooks = [{hook!r}]")
    text = config.read_text()
    mmssl("train", config, "--work-dir", tmp_path)
    assert len(names(tmp_path, "pseudo_labels.json")) == 5 and config.read_text() == text


def test_check_rehearses_prints_the_plan_and_writes_nothing(shapes, tmp_path, capsys):
    mmssl("check", write_learner(tmp_path, shapes, num_teachers=2, round_steps=7))
    output = capsys.readouterr().out
    lines = [line.split() for line in output.splitlines()]
    rows = [line[:-1] for line in lines]
    assert ["teacher_2", "12", "-", "60"] in rows and ["round_1", "16", "up", "to", "24", "7"] in rows
    assert "The run will take about" in output
    assert "YOLOv5Head gets no gradient" in output and "teacher_1: labels the pool; on: layout" in output
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("train_cfg.num_round=3", "Did you mean 'num_rounds'"),
        ("train_cfg.num_rounds=many", "train_cfg.num_rounds is wrong"),
        ("train_cfg.num_folds=50", "cannot be cut into 50"),
        ("train_cfg.unlabeled=nowhere", "nowhere"),
        ("train_cfg.rpg.size=[1,2]", "Did you mean 'sizes'"),
        ("train_cfg.rpg.filter.image_thresholds.Bus=0.5", "names 'Bus'"),
        ("train_cfg.teachers=missing.pth", "missing.pth"),
        ("train_cfg.teachers.chekpoint=a.pth", "Did you mean 'checkpoint'"),
        ("train_cfg.group_field=clip", "names no group"),
        ("train_cfg.stages=round_1", "needs teacher_1"),
        ("train_dataloader.dataset.metainfo.classes=[red,lorry]", "lorry"),
        ("model.backbone.type=Nothing", "unknown type: Nothing"),
        ("load_from=mistyped.pth", "teacher_1 failed in a training step.*mistyped.pth"),
        ("train_cfg.round_overrides.optim_wrapper.optimizer.speed=1", "round_1 failed in a training step.*speed"),
        ("model.test_cfg.nms.overlap=1", "teacher_1 failed in scoring.*overlap"),
    ],
)
def test_mistakes_give_one_message_before_any_training(shapes, tmp_path, option, message):
    with pytest.raises(SystemExit, match=message):
        mmssl("check" if "fail" in message else "train", write_learner(tmp_path, shapes), "--cfg-options", option)
    assert not list(tmp_path.rglob("*.pth"))


def test_the_demo_runs_on_its_own_scenes(tmp_path, monkeypatch):
    from mmssl.demo import dataset

    monkeypatch.setattr(dataset.write_dataset, "__defaults__", (dict(labeled=6, val=3, test=3, pool=3),))
    loop = ["num_teachers=1", "num_rounds=1", "baseline=False", "rpg.sizes=1.0", "rpg.filter.box_thresholds=0.00002"]
    options = "steps=2", "batch_size=2", "model.test_cfg.nms_pre=20", *(f"train_cfg.{setting}" for setting in loop)
    mmssl("demo", "--work-dir", tmp_path, "--cfg-options", *options)
    summary = read(tmp_path, "summary.json")
    assert (
        summary["finished"]
        and summary["data"]["test"] == 3
        and "recall" in summary["stages"][1]["labels"]["classes"]["Car"]
    )
