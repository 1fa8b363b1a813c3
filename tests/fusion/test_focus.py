import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmssl.fusion.focus import focused
from mmssl.fusion.wbf import WeightedBoxesFusion
from mmssl.io.records import Detections

ZOOMS, WEIGHTS = (0.5, 1, 2), (1, 3, 2)


def fused_score(side, scores, focus):
    box = np.array([[0, 0, side, side]], np.float32)
    views = [Detections(box, np.float32([score]), np.array([0])) if score else Detections() for score in scores]
    return WeightedBoxesFusion()(focused(views, WEIGHTS, ZOOMS, focus), WEIGHTS).scores[0]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.floats(0.01, 1e5), st.lists(st.floats(0.01, 1), min_size=3, max_size=3), st.sampled_from([8, 64, 512]))
def test_the_score_is_a_mean_of_the_views_scores(side, scores, focus):
    assert min(scores) - 1e-5 <= fused_score(side, scores, focus) <= max(scores) + 1e-5
    assert fused_score(side, [scores[0]] * 3, focus) == pytest.approx(scores[0], abs=1e-5)


def test_a_view_counts_for_the_boxes_that_it_brings_to_the_focus():
    # 16 pixels look like 8, 16 and 32: exp(-(ln 4 / 0.7)² / 2) = 0.141 and exp(-(ln 2 / 0.7)² / 2) = 0.612.
    assert fused_score(16, [0, 0, 0.9], focus=32) == pytest.approx(0.9 * 2 / (0.141 + 3 * 0.612 + 2), abs=1e-3)
    assert fused_score(256, [0, 0, 0.9], focus=32) < 0.01


def test_views_without_boxes_stay_empty():
    assert [len(view) for view in focused([Detections()] * 3, WEIGHTS, ZOOMS, 32)] == [0, 0, 0]
