import pickle

import ensemble_boxes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mmssl
from mmssl.errors import MmsslError
from mmssl.fusion.sorting import radix_sort
from mmssl.fusion.wbf import EnsembleBoxesFusion, WeightedBoxesFusion
from mmssl.io.records import Detections

BOX = [10, 10, 50, 30]
METHODS = {"wbf": "weighted_boxes_fusion", "nms": "nms", "soft_nms": "soft_nms", "nmw": "non_maximum_weighted"}
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def scattered(seed, sources, count, classes=2, largest=0.4):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 0.6, (sources, count, 2))
    boxes = np.concatenate([corners, corners + random.uniform(0.02, largest, corners.shape)], axis=2)
    return list(boxes), list(random.random((sources, count))), list(random.integers(classes, size=(sources, count)))


def test_nothing_to_fuse():
    for inputs in ([], [[], []], [np.zeros(0)]):
        assert [part.shape for part in mmssl.fuse_boxes(inputs, inputs, inputs)] == [(0, 4), (0,), (0,)]
    assert len(WeightedBoxesFusion()([])) == len(EnsembleBoxesFusion("nms")([Detections()])) == 0


def test_a_worked_example_in_pixels():
    boxes, scores, labels = mmssl.fuse_boxes(
        [[BOX, BOX], [[14, 10, 54, 30]], []], [[0.9, 0.4], [0.15], []], [[3, 5], [3], []], weights=[1, 2, 1]
    )
    np.testing.assert_allclose(boxes, [[11, 10, 51, 30], BOX])
    np.testing.assert_allclose(scores, [0.3, 0.1])
    assert labels.tolist() == [3, 5]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([[0.9], [0.9], [0.9, 0.9], [0.9], [0.9]], 0.9), ([[0.01, 0.95]] * 5, 0.95), ([[1]] * 5, 1)],
)
def test_a_source_has_one_vote(scores, expected):
    boxes, labels = [[BOX] * len(own) for own in scores], [[0] * len(own) for own in scores]
    (fused,) = mmssl.fuse_boxes(boxes, scores, labels, [1, 2, 3, 2, 1])[1]
    assert fused == pytest.approx(expected)
    assert fused <= 1


def test_only_the_weights_ratios_count():
    views = scattered(0, 5, 30)
    for ones, fifths in zip(mmssl.fuse_boxes(*views), mmssl.fuse_boxes(*views, weights=[0.2] * 5)):
        np.testing.assert_array_equal(ones, fifths)


def test_odd_boxes():
    boxes = [[50, 30, 10, 10], [5, 5, 5, 9], [0, 0, np.nan, 1], [0, 0, np.inf, 1], BOX, BOX, BOX]
    fused = mmssl.fuse_boxes([boxes, [BOX]], [[0.5, 1, 1, 1, np.nan, 0, 0], [1]], [[0] * 5 + [1, 1], [2]], [1, 0])
    assert [part.tolist() for part in fused] == [[BOX, BOX], [0.5, 0], [0, 1]]


@quick
@given(
    st.integers(0, 999),
    st.integers(1, 5),
    st.sampled_from([1, 8, 40, 90]),
    st.sampled_from([1, 3, 80]),
    st.sampled_from([0.05, 0.4]),
    st.sampled_from([0, 0.1, 0.3, 0.55, 0.8, 1]),
)
def test_clusters_are_those_of_ensemble_boxes(seed, sources, count, classes, largest, iou_thr):
    views = scattered(seed, sources, count, classes, largest)
    options = {"weights": list(range(1, sources + 1)), "iou_thr": iou_thr, "skip_box_thr": 0.05}
    ours = mmssl.fuse_boxes(*views, **options)
    theirs = ensemble_boxes.weighted_boxes_fusion(*views, **options)
    mine, peer = (np.column_stack([boxes, labels])[np.argsort(boxes[:, 0])] for boxes, _, labels in (ours, theirs))
    np.testing.assert_allclose(mine, peer, atol=1e-5)
    assert (np.diff(ours[1]) <= 0).all() and (ours[1] <= 1).all()


@quick
@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([1, 1920]))
def test_equal_to_ensemble_boxes_where_no_source_votes_twice(seed, sources, unit):
    random = np.random.default_rng(seed)
    corners = np.mgrid[:6, :6].reshape(2, -1).T / 7 + 0.05
    boxes, scores, labels = [], [], []
    for _ in range(sources):
        seen = corners[random.random(len(corners)) < 0.7]
        boxes.append(np.hstack([seen, seen + 0.1]) + random.uniform(-0.02, 0.02, (len(seen), 4)))
        scores.append(random.random(len(seen)))
        labels.append(random.integers(2, size=len(seen)))
    weights = random.uniform(0.2, 3, sources)
    ours = mmssl.fuse_boxes([own * unit for own in boxes], scores, labels, weights)
    theirs = ensemble_boxes.weighted_boxes_fusion(boxes, scores, labels, weights)
    for mine, peer in zip((ours[0] / unit, *ours[1:]), theirs):
        np.testing.assert_allclose(mine, peer, atol=1e-6)


@quick
@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-40, 40), min_size=30, max_size=200))
def test_the_sort_is_stable(keys):
    keys = np.array(keys, np.int64)
    assert radix_sort(np.arange(len(keys), dtype=np.uint32), keys).tolist() == np.argsort(keys, kind="stable").tolist()


def test_lists_arrays_and_detections_give_the_same():
    views = scattered(1, 3, 40)
    expected = mmssl.fuse_boxes(*views)
    fused = WeightedBoxesFusion()([Detections(*source) for source in zip(*views)])
    from_lists = mmssl.fuse_boxes(*([own.tolist() for own in part] for part in views))
    for want, *others in zip(expected, from_lists, (fused.boxes, fused.scores, fused.labels)):
        np.testing.assert_array_equal(others, [want, want])
    assert fused.labels.dtype == np.int64


@pytest.mark.parametrize("method", METHODS)
def test_the_adapter_gives_the_librarys_result_in_pixels(method):
    boxes, scores, labels = scattered(2, 3, 30)
    sources = [Detections(own * [1920, 1080, 1920, 1080] - 9, *rest) for own, *rest in zip(boxes, scores, labels)]
    fused = pickle.loads(pickle.dumps(EnsembleBoxesFusion(method, iou_thr=0.4)))(sources, [1, 2, 1])
    theirs = getattr(ensemble_boxes, METHODS[method])(boxes, list(scores), labels, weights=[1, 2, 1], iou_thr=0.4)
    order = np.argsort(-theirs[1])
    np.testing.assert_allclose(fused.boxes, theirs[0][order] * [1920, 1080, 1920, 1080] - 9, atol=0.01)
    np.testing.assert_allclose(fused.scores, theirs[1][order], atol=1e-6)
    assert fused.labels.tolist() == theirs[2][order].tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mmssl.fuse_boxes([[BOX]], [[1]], [[0]], [1, 1]), "2 weights for 1 sources"),
        (lambda: mmssl.fuse_boxes([[BOX]], [[1]], [[0]], [0]), "not all 0"),
        (lambda: mmssl.fuse_boxes([[BOX]], [[1]], [[0]], [np.nan]), "finite"),
        (lambda: mmssl.fuse_boxes([[BOX]], [[1, 1]], [[0]]), "as many boxes as scores"),
        (lambda: mmssl.fuse_boxes([[[1, 2, 3], [1, 2, 3, 4, 5]]], [[1, 1]], [[0, 0]]), "four numbers"),
        (lambda: mmssl.fuse_boxes([np.ones((1, 5))], [[1]], [[0]]), "four numbers"),
        (lambda: mmssl.fuse_boxes([[BOX]], [[1]], [["car"]]), "whole number"),
        (lambda: WeightedBoxesFusion(iou_thr=55), "between 0 and 1"),
        (lambda: EnsembleBoxesFusion("mean"), "Choose from wbf"),
        (lambda: EnsembleBoxesFusion("nms", sigma=1), "no option sigma"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(MmsslError, match=message):
        call()
