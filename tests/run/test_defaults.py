"""The run that a config gets when it names only its pool."""

from unittest.mock import Mock

import pytest
from miniature import mmssl, names, read
from shapes import write_learner, write_shapes

from mmssl.datasets import pseudo
from mmssl.labeling import labeler
from mmssl.plan import FOUNDATION, RunOptions
from mmssl.run.ledger import Ledger
from mmssl.run.undertraining import raised_share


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
    options = RunOptions.of(dict(num_rounds=1) | loop, RunOptions.defaults())
    assert [entry.config for entry in options.entries] == configs
    assert [stage.left_out for stage in options.plan()] == left_out


def test_teachers_of_another_kind_vote_in_every_round():
    options = RunOptions.of(dict(teachers=["own.pth", "wide.py"]), RunOptions.defaults())
    assert [stage.name for stage in options.plan()[-1].teachers] == ["round_1", "teacher_2", "teacher_3"]
    assert [stage.name for stage in options.plan(spare_fold=True)[-1].teachers] == ["round_1"]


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


@pytest.mark.parametrize(
    ("handful", "last", "best"), [(True, 0.55, "round_2"), (True, 0.3, "round_1"), (False, 0.55, "baseline/round_1")]
)
def test_a_handful_of_images_overrules_the_last_round_only_by_a_wide_margin(handful, last, best):
    plan = RunOptions.of(dict(foundation=False, baseline=True)).plan()
    records = {stage: Mock(scores=Mock(mAP=mAP)) for stage, mAP in zip(plan, (0.5, 0.56, last, 0.6, 0.4), strict=True)}
    assert Ledger(Mock(data=Mock(handful=handful))).best(records, "round", "baseline").name == best


@pytest.mark.parametrize(
    ("trained", "holdout", "share"),
    [
        (0.77, 0.71, 0.95),
        (0.09, 0.06, 0.95),
        (0.5, 0.4, 0.65),
        (0.51, 0.32, 0.35),
        (0.98, 0.92, 0.35),
        (0.93, 0.58, 0.35),
    ],
)
def test_the_labelled_share_rises_only_for_a_model_that_lacks_steps(trained, holdout, share):
    assert raised_share(0.35, trained, holdout) == share


def test_a_round_from_an_untrained_start_draws_labelled_images_unless_the_share_is_given(learnt, monkeypatch):
    drawn, slots = [], pseudo.share_slots
    monkeypatch.setattr(pseudo, "share_slots", lambda *call: drawn.append(call[1]) or slots(*call))
    teachers = [dict(), str(learnt / "run/best.pth")]
    config = write_learner(learnt, learnt / "data", teachers=teachers, max_iters=1, round_steps=1, adapt_share=True)
    mmssl("train", config, "--work-dir", learnt / "short")
    assert 0.95 in drawn and read(learnt, "short/summary.json")["stages"][-1]["labeled_share"] == 0.95
    assert not RunOptions.of(dict(labeled_share=0.35), RunOptions.defaults()).adapt_share
