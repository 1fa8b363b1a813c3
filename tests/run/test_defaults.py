"""The run that a config gets when it names only its pool."""

import pytest
from miniature import mmssl, names, read
from shapes import write_learner, write_shapes

from mmssl.labeling import labeler
from mmssl.plan import FOUNDATION, RunOptions


@pytest.mark.parametrize(
    ("loop", "configs", "left_out"),
    [
        ({}, [None, FOUNDATION], [None, None, None]),
        (dict(foundation=False), [None], [None, None]),
        (dict(foundation="local.safetensors"), [None, FOUNDATION], [None, None, None]),
        (dict(foundation="mine.py", teachers="a.pth"), [None, "mine.py"], [None, None, None]),
        (dict(teachers=[{}, FOUNDATION]), [None, FOUNDATION], [None, None, None]),
        (dict(num_rounds=0), [None], [None]),
        (dict(num_folds=2), [None, None, FOUNDATION], [0, 1, None, None]),
        (dict(num_teachers=2), [None, None, FOUNDATION], [0, 1, None, None]),
        (dict(holdout="fold", foundation=False), [None] * 5, [0, 1, 2, 3, 4, 0]),
    ],
)
def test_who_teaches_and_what_each_stage_leaves_out(loop, configs, left_out):
    options = RunOptions.of(loop, RunOptions.defaults())
    assert [entry.config for entry in options.entries] == configs
    assert [stage.left_out for stage in options.plan()] == left_out


@pytest.fixture
def small_holdout(tmp_path):
    data = write_shapes(tmp_path / "data", dict(labeled=20, val=3, test=4, pool=8))
    return write_learner(
        tmp_path, data, rpg=None, num_folds=1, num_teachers=None, round_steps=None, round_share=0.05, baseline=True
    )


def test_a_handful_of_images_is_joined_by_a_fold_that_no_teacher_has_seen(small_holdout, tmp_path, monkeypatch):
    measured, calibrate = [], labeler.calibrate
    monkeypatch.setattr(labeler, "calibrate", lambda *call: measured.append(call[2]) or calibrate(*call))
    mmssl("train", small_holdout)
    evidence = {image.path.rpartition("/")[2] for image in measured[0].images}
    teacher, student = (names(tmp_path, "run", stage, "inputs/labeled.json") for stage in ("teacher_1", "round_1"))
    assert len(student) == 20 and len(teacher) == 16
    assert evidence == student - teacher | names(tmp_path, "data/val.json")

    assert read(tmp_path, "run/round_1/stage.json")["steps"] == 3
    boxes = read(tmp_path, "run/round_1/inputs/pseudo.json")["annotations"]
    assert boxes and all(0.1 < box["chance"] <= 1 for box in boxes)
