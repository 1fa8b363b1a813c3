import json

import numpy as np
import pytest

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.records import Detections
from mmssl.io.results import read_results, write_results

RECORD = {"image_id": 1, "category_id": 7, "bbox": [1, 2, 3, 4], "score": 0.5}


def test_no_detections(tmp_path):
    write_results(tmp_path / "a.json", [(1, Detections())], [7])
    assert json.loads((tmp_path / "a.json").read_text()) == []
    assert read_results(tmp_path / "a.json", [7], [1]) == {}


@pytest.mark.parametrize("wrapped", [False, True])
def test_spellings_of_one_image_come_together(save_json, wrapped):
    spelt = {"image_id": "1", "category_id": "0", "bbox": ["1", "2", "3.0", "4"], "score": "0.25", "area": 0}
    records = [RECORD, RECORD | {"image_id": "001"}, spelt, RECORD | {"image_id": 1.0}]
    path = save_json({"annotations": records} if wrapped else records, encoding="utf-8-sig")
    read = read_results(path, ["7", 0], ["1", "001"])
    assert list(read) == [1, "001"]
    assert read[1].boxes.tolist() == [[1, 2, 4, 6]] * 3
    assert (read[1].scores.tolist(), read[1].labels.tolist()) == ([0.5, 0.25, 0.5], [0, 1, 0])


def test_output_has_the_users_ids(tmp_path):
    found = Detections(np.array([[1, 2, 4, 6]], np.float32), np.array([0.5], np.float32), np.array([1]))
    write_results(tmp_path / "a.json", iter([("1", found), (2, Detections()), (np.int64(3), found)]), [0, 7])
    assert json.loads((tmp_path / "a.json").read_text()) == [RECORD | {"image_id": "1"}, RECORD | {"image_id": 3}]


def test_a_failed_write_leaves_the_old_file(save_json):
    def items():
        yield 1, Detections()
        raise KeyboardInterrupt

    path = save_json([RECORD])
    with pytest.raises(KeyboardInterrupt):
        write_results(path, items(), [7])
    assert json.loads(path.read_text()) == [RECORD]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 0}, "category_id 0 is not among the annotations' ids 7"),
        ({"image_id": 2}, "image_id 2 is not among the images"),
        ({"score": None}, r"\$\[1\]\.score"),
        ({"bbox": [1, 2, 3]}, r"\$\[1\]\.bbox"),
        ({"score": float("nan")}, "NaN"),
        ({"score": "inf"}, r"records \[1\] hold NaN or infinity"),
    ],
)
def test_faults(save_json, change, message):
    with pytest.raises(MmsslError, match=message):
        read_results(save_json([RECORD, RECORD | change]), [7], [1])


@pytest.mark.parametrize("limit", ["MAX_BOXES_PER_IMAGE", "MAX_FILE_BYTES"])
def test_limits(save_json, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(MmsslError, match="over the limit of 2"):
        read_results(save_json([RECORD] * 3), [7])
