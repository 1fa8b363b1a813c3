"""Time and disk, from paces that are given, so that nothing here is timed."""

import numpy as np
import pytest
from shapes import write_learner

from mmssl import api
from mmssl.errors import MmsslError
from mmssl.mmconfig.loading import load_config
from mmssl.run import budget
from mmssl.run.check import trial_pool
from mmssl.run.estimate import estimate
from mmssl.run.pace import FeatureCache, Pace, kind_of
from mmssl.run.setup import RunSetup


def paces_of(setup):
    return {kind_of(setup, stage): Pace(step=1, scoring=0.5, labeling=2, weights=10**9) for stage in setup.plan}


def seconds_of(config, ranks=1):
    setup = RunSetup(load_config(config))
    with trial_pool(setup):
        return estimate(setup, setup.plan, paces_of(setup), ranks)


def test_the_estimate_follows_the_plan(shapes, tmp_path):
    config = write_learner(tmp_path, shapes, num_teachers=2, num_rounds=2, baseline=True)
    steps, labelled, scored = 2 * 60 + 4 * 30, (2 + 1) * (24 + 16), 6 * 16 + 2 * 16
    whole = seconds_of(config)
    assert whole.seconds == steps + 2 * labelled + scored / 2
    assert str(whole) == "The run will take about 9 minutes, and up to 8.0 GB of disk."
    assert seconds_of(config, ranks=2).seconds == steps + labelled + scored / 4


@pytest.mark.parametrize(("samples", "room"), [(100, 1000), (2400, 1000), (2400, 150)])
def test_a_feature_cache_misses_as_often_as_a_simulated_one(samples, room):
    kept, misses = set(), 0
    for view in np.random.default_rng(0).integers(4 * 100, size=samples).tolist():
        misses += view not in kept
        if len(kept) < room:
            kept.add(view)
    assert FeatureCache(1, room, 4).passes(samples, 100) == pytest.approx(misses, rel=0.06)


def test_minutes_set_the_length_once(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "rehearse", lambda setup, stages, paces: paces.update(paces_of(setup)) or ())
    monkeypatch.setattr(budget, "FEWEST_POOL_IMAGES", 5)
    monkeypatch.setattr(budget, "FEWEST_STEPS", 20)
    model = write_learner(tmp_path, shapes, teachers=[{}, str(tmp_path / "detector.py")], num_teachers=None)

    def written(minutes):
        sets = shapes / "labeled.json", shapes / "pool", tmp_path / "fit", shapes / "val.json"
        return api.write_config(*sets, model=model, minutes=minutes)

    for minutes, teachers, most in ((60, 2, None), (3, 1, range(5, 24))):
        loop = load_config(file := written(minutes)).train_cfg
        assert len(loop.teachers) == teachers and loop.get("max_pool") in (most or [None])
        assert seconds_of(file).seconds == pytest.approx(60 * minutes, rel=0.1)
    with monkeypatch.context() as patch:
        patch.delattr(budget, "rehearse")
        text = file.read_text()
        assert written(3).read_text() == text
    with pytest.raises(MmsslError, match="no time for training"):
        written(1)
