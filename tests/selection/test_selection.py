import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmssl.fusion.dispute import dispute
from mmssl.io.records import Detections
from mmssl.selection.ranking import rank_images, take_best, take_disputed
from mmssl.selection.screening import fit_gate
from mmssl.selection.thresholds import ClassThresholdFilter, Thresholds


def select(best, wanted, floors=0.0, groups=None):
    floors = np.full(best.shape[1], floors)
    groups = np.zeros(len(best), int) if groups is None else groups
    return ClassThresholdFilter().select(
        lambda: np.array_split(best, 3), groups, Thresholds(floors, floors, floors), wanted
    )


def test_one_class_over_its_threshold_keeps_an_image():
    best = np.array([[0.9, 0.0], [0.5, 0.5], [0.1, 0.7], [0.79, 0.69]], np.float32)
    assert select(best, 4, [0.8, 0.69999])[0].tolist() == [0, 2]


def test_a_weak_class_gets_as_many_images_as_a_strong_one():
    best = np.zeros((200, 2), np.float32)
    best[:100, 0], best[100:, 1] = np.linspace(0.8, 0.99, 100), np.linspace(0.1, 0.3, 100)
    kept, thresholds = select(best, 10)
    assert kept.tolist() == [*range(95, 100), *range(195, 200)]
    assert (best >= thresholds).any(1).sum() == 10


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 99), st.integers(1, 60))
def test_the_wanted_number_is_met_and_chunks_do_not_matter(seed, wanted):
    best = np.random.default_rng(seed).random((50, 3), np.float32).round(1)
    assert len(select(best, wanted, 0.75)[0]) == min(wanted, (best >= 0.75).any(1).sum())
    whole, parts = (rank_images(lambda n=n: np.array_split(best, n), np.zeros(3))[0] for n in (1, 7))
    assert (whole == parts).all()


@pytest.mark.parametrize("wanted", [40, 1100])
def test_one_long_clip_cannot_fill_the_selection(wanted):
    groups = np.r_[np.ones(1000, int), np.repeat(np.arange(2, 22), 5)]
    kept = take_best(np.arange(1100.0), groups, wanted, 0.25)
    assert (groups[kept] == 1).sum() == {40: 10, 1100: 33}[wanted] and len(kept) == {40: 40, 1100: 133}[wanted]


def test_disputed_images_spread_over_classes():
    taken = take_disputed(np.array([9, 8, 7, 0.5, 0]), np.array([0, 0, 0, 1, 2]), np.zeros(5, int), 3)
    assert taken.tolist() == [0, 3, 1]


def test_dispute_is_the_variance_of_the_votes():
    def one(score):
        return Detections(np.array([[0, 0, 9, 9]], np.float32), np.array([score], np.float32), np.array([2]))

    assert dispute(one(0.8), [one(0.8), one(0.8)])[0] == 0
    assert dispute(one(0.4), [one(0.8), Detections()]) == (pytest.approx(0.16), 2)


@pytest.mark.parametrize(("noise", "most_passed"), [(0.02, 0.2), (0.08, 0.5)])
def test_a_gate_keeps_the_recall_that_it_estimates(noise, most_passed):
    rng = np.random.default_rng(0)
    roots = rng.beta(2, 4, (5000, 4))
    final, partial = roots**2, (roots + rng.normal(0, noise, roots.shape)).clip(0, 1) ** 2
    gate = fit_gate(partial, partial[:250], final[:250], lambda best: select(best, 375), recall=0.98)
    passed = gate.passes(partial)
    assert passed.mean() < most_passed and passed[select(final, 375)[0]].mean() >= gate.recall - 0.02 >= 0.96
