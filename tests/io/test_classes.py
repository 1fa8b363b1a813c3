import numpy as np
import pytest

from mmssl.errors import MmsslError
from mmssl.io.classes import by_class


@pytest.mark.parametrize(
    ("values", "expected"),
    [({}, [np.nan, np.nan]), ({"BUS": 0.7}, [np.nan, 0.7]), ([0.1, 0.2], [0.1, 0.2]), (1, [1, 1])],
)
def test_settings_by_class(values, expected):
    np.testing.assert_array_equal(by_class(values, ["Car", "Bus"], "box_thr"), expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"van": 1}, "names 'van', but the classes are 'Car', 'Bus'"),
        ({"car": 1, "Car": 2}, "names a class twice"),
        ([1], "has 1 numbers for the 2 classes"),
        ({"car": "high"}, "must hold one number per class"),
    ],
)
def test_bad_settings(values, message):
    with pytest.raises(MmsslError, match=f"box_thr {message}"):
        by_class(values, ["Car", "Bus"], "box_thr")
