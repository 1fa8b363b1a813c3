"""Stored results are reused exactly where they still hold, and scores are called clean only where they are."""

import shutil

import cv2
import pytest
from miniature import edit, mmssl, names, read, stamps
from shapes import draw, write_learner

OVERWRITE = "--cfg-options", "train_cfg.overwrite=True"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("optim_wrapper.optimizer.lr=0.1", "teacher_1.*optim_wrapper"),
        ("train_cfg.max_pool=5", "round_1.*pool"),
        ("train_cfg.num_teachers=2", "round_1.*teachers"),
        ("train_cfg.stages=round_1 train_cfg.holdout=0.4 train_cfg.overwrite=True", "teacher_1.*hold-out"),
    ],
)
def test_other_settings_are_named_at_once_and_nothing_is_lost(learnt, options, named):
    before = stamps(learnt / "run", "*.pth", "segment_*")
    with pytest.raises(SystemExit, match=named):
        mmssl("train", learnt / "config.py", "--cfg-options", *options.split())
    assert stamps(learnt / "run", "*.pth", "segment_*") == before


def test_a_default_that_is_spelt_out_and_renumbered_ids_change_nothing(learnt):
    def renumber(content):
        for records, key in ((content["images"], "id"), (content["annotations"], "image_id")):
            for record in records:
                record[key] = 17 - record[key]

    before, final = stamps(learnt / "run"), read(learnt, "run/summary.json")["final"]
    edit(learnt / "data/test.json", renumber)
    mmssl("train", learnt / "config.py", "--cfg-options", "train_cfg.rpg.filter.min_precision=0.5")
    assert stamps(learnt / "run") == before and read(learnt, "run/summary.json")["final"] == final


def test_thresholds_images_and_teachers_cost_only_what_is_new(learnt, passes):
    def train(*options):
        passes.clear()
        mmssl("train", learnt / "config.py", *OVERWRITE, "train_cfg.round_steps=2", *options)
        return set(passes)

    assert not train("train_cfg.rpg.filter.num_images=7") and len(names(learnt, "run/round_1/pseudo_labels.json")) == 7
    cv2.imwrite(str(learnt / "data/pool/a.jpg"), draw(1)[0])
    (learnt / "data/pool/pool_05.jpg").rename(learnt / "data/pool/z.jpg")
    assert train() == {("teacher_1", "a.jpg")}
    assert {teacher for teacher, _ in train("train_cfg.num_teachers=2")} == {"teacher_2"}

    grown = read(learnt, "run/round_1/pseudo_labels.json")
    teachers = [learnt / f"run/teacher_{number}/weights.pth" for number in (1, 2)]
    options = "--unlabeled", learnt / "data/pool"
    mmssl("label", learnt / "config.py", *teachers, "--out", learnt / "anew.json", *options)
    anew = read(learnt, "anew.json")
    assert grown["images"] == anew["images"]
    assert [box["bbox"] for box in grown["annotations"]] == [
        pytest.approx(b["bbox"], abs=0.1) for b in anew["annotations"]
    ]


def test_label_predicts_again_for_another_mean_or_another_picture(learnt, passes):
    def label(*options):
        passes.clear()
        arguments = "--unlabeled", learnt / "few", "--out", learnt / "out.json", "--sizes", 96
        mmssl("label", learnt / "config.py", learnt / "run/best.pth", *arguments, "--cfg-options", "seed=0", *options)
        return {name for _, name in passes if name.endswith(".bmp")}

    (learnt / "few").mkdir()
    for number in (1, 2):
        cv2.imwrite(str(learnt / f"few/{number}.bmp"), draw(number)[0])
    assert label() == {"1.bmp", "2.bmp"} and not label()
    cv2.imwrite(str(learnt / "few/2.bmp"), draw(3)[0])
    assert label() == {"2.bmp"}
    assert label("model.data_preprocessor.mean=[110,110,110]") == {"1.bmp", "2.bmp"}


def test_a_test_set_that_is_named_later_is_not_called_clean_if_the_pool_held_it(learnt):
    data = learnt / "data"
    assert not read(learnt, "run/summary.json")["final"]["trained_on_scored_images"]
    kept = sorted(names(learnt, "run/round_1/pseudo_labels.json"))[0]
    cv2.imwrite(str(data / "test/test_01.jpg"), cv2.imread(str(data / "pool" / kept)), [cv2.IMWRITE_JPEG_QUALITY, 70])
    edit(learnt / "run/round_1/stage.json", lambda record: record["scores"].update(mAP=1.5))
    mmssl("train", learnt / "config.py")
    assert read(learnt, "run/summary.json")["final"]["trained_on_scored_images"]
    assert "training has seen" in (learnt / "run/report.html").read_text()


@pytest.mark.parametrize("from_its_run", [True, False])
def test_a_given_teacher_passes_on_what_it_has_seen(learnt, from_its_run):
    teacher = learnt / "run/teacher_1/weights.pth"
    if from_its_run:  # only its own run knows that it trained on what is now a validation image
        trained = sorted(names(learnt, "run/teacher_1/inputs/labeled.json"))[0]
        shutil.copy(learnt / "data/labeled" / trained, learnt / "data/val/val_01.jpg")
        cv2.imwrite(str(learnt / "data/labeled" / trained), draw(1)[0])
    settings = dict(
        teachers=[str(teacher if from_its_run else shutil.copy(teacher, learnt / "mine.pth"))], round_steps=2
    )
    config = write_learner(learnt, learnt / "data", holdout=None if from_its_run else 0.25, **settings)
    mmssl("train", config, "--work-dir", learnt / "next")
    summary = read(learnt, "next/summary.json")
    assert [stage["trained_on_scored_images"] for stage in summary["stages"]] == [True, True]
    assert not summary["final"]["trained_on_scored_images"]
