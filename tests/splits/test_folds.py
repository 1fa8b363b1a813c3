import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmssl.errors import MmsslError
from mmssl.io.records import Annotations, LabeledImage, PoolImage
from mmssl.splits.folds import assign_folds
from mmssl.splits.groups import Grouping


def labeled(label_lists):
    images = [
        LabeledImage(
            i, f"{i}.jpg", f"{i}.jpg", 9, 9, np.ones((len(own), 4)), np.array(own, int), np.zeros(len(own), bool)
        )
        for i, own in enumerate(label_lists)
    ]
    return Annotations(("a", "b", "c"), (1, 2, 3), images)


def test_a_rare_class_reaches_every_fold():
    folds = assign_folds(labeled([[0, 2]] * 5 + [[0, 0, 1]] * 95), range(100), [0.2] * 5)
    assert sorted(folds[:5]) == [0, 1, 2, 3, 4]
    assert np.ptp(np.bincount(folds)) <= 1


def test_unequal_shares_are_met():
    assert assign_folds(labeled([[0], [1]] * 50), range(100), [0.9, 0.1]).sum() == 10


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 7), st.lists(st.integers(0, 2), max_size=4)), min_size=1, max_size=30),
    st.integers(1, 5),
)
def test_groups_stay_whole_and_no_fold_is_empty(images, count):
    groups, data = [group for group, _ in images], labeled([labels for _, labels in images])
    if len(set(groups)) < count:
        with pytest.raises(MmsslError, match="cannot be cut"):
            assign_folds(data, groups, [1 / count] * count)
        return
    folds = assign_folds(data, groups, [1 / count] * count)
    assert set(folds) == set(range(count)) and len(set(zip(groups, folds))) == len(set(groups))


@pytest.mark.parametrize(
    ("grouping", "fields", "expected"),
    [
        (Grouping(), {}, None),
        (Grouping(), {"video_id": 0}, "0"),
        (Grouping("trip"), {"trip": "x", "group": 1}, "x"),
        (Grouping(pattern=r"(clip\d+)_"), {"group": 1}, "clip7"),
        (Grouping(pattern=r"day/clip\d+"), {}, "day/clip7"),
    ],
)
def test_group_names(grouping, fields, expected):
    assert grouping(PoolImage(1, "C:\\day\\clip7_0001.jpg", "", fields)) == expected
