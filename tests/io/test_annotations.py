import json

import numpy as np
import pytest

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.annotations import merge_annotations, read_annotations, write_coco


@pytest.fixture
def coco():
    return {
        "categories": [{"id": 7, "name": "car"}, {"id": 1, "name": "bus"}, {"id": 3, "name": "tram"}],
        "images": [
            {"id": 1, "file_name": "day/a.jpg", "width": 100, "height": 40, "city": "上海"},
            {"id": "img_b", "file_name": "night/a.jpg", "width": 100, "height": 40},
        ],
        "annotations": [
            {"id": 0, "image_id": 1, "category_id": 7, "bbox": [10, 5, 20, 10], "area": 200, "iscrowd": 0},
            {"id": 1, "image_id": "img_b", "category_id": 1, "bbox": [0, 0, 50, 40], "area": 2000, "iscrowd": 0},
        ],
    }


def content(annotations):
    images = [
        (i.path, i.width, i.height, i.boxes.tolist(), i.labels.tolist(), i.ignore.tolist()) for i in annotations.images
    ]
    return annotations.classes, images


def test_clean_file(coco, save_json, tmp_path):
    read = read_annotations(save_json(coco))
    assert content(read) == (
        ("bus", "tram", "car"),
        [
            (str(tmp_path / "day/a.jpg"), 100, 40, [[10, 5, 30, 15]], [2], [False]),
            (str(tmp_path / "night/a.jpg"), 100, 40, [[0, 0, 50, 40]], [0], [False]),
        ],
    )
    assert (read.category_ids, read.repairs) == ((1, 3, 7), {})
    assert [(i.id, i.fields, i.scores) for i in read.images] == [(1, {"city": "上海"}, None), ("img_b", {}, None)]


def test_classes_match_by_name_in_the_configs_order(coco, save_json):
    read = read_annotations(save_json(coco), classes=["Car", "TRAM", "bus"])
    assert (read.classes, read.category_ids) == (("Car", "TRAM", "bus"), (7, 3, 1))
    assert [image.labels.tolist() for image in read.images] == [[0], [2]]
    assert read.box_counts().tolist() == [1, 0, 1]


def test_a_subset_of_the_classes_counts_what_it_leaves_out(coco, save_json):
    read = read_annotations(save_json(coco), classes=["bus"])
    assert [len(image.boxes) for image in read.images] == [0, 1]
    assert read.repairs == {"boxes of classes that the config leaves out dropped": 1}


def test_an_unmatched_name_lists_both_sides(coco, save_json):
    with pytest.raises(MmsslError, match=r"named 'cars'.*config has 'cars', 'bus'.*file has 'bus', 'tram', 'car'"):
        read_annotations(save_json(coco), classes=["cars", "bus"])


@pytest.mark.parametrize("parent", ["vehicles", "car", "tram"])
@pytest.mark.parametrize("classes", [None, ["bus", "tram", "car"]])
def test_an_unused_parent_category_is_passed_over(coco, save_json, parent, classes):
    children = [category | {"supercategory": parent} for category in coco["categories"]]
    coco["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]
    read = read_annotations(save_json(coco), classes=classes)
    assert (read.classes, read.category_ids) == (("bus", "tram", "car"), (1, 3, 7))


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("annotations", {"image_id": "1", "category_id": "7"}),
        ("annotations", {"image_id": 1.0, "category_id": 7.0}),
        ("annotations", {"bbox": ["10", "5.0", "2e1", "10"], "iscrowd": "0"}),
        ("annotations", {"area": 0, "id": 1, "iscrowd": None, "segmentation": [], "note": float("nan")}),
        ("annotations", {"id": "first", "iscrowd": False}),
        ("images", {"id": "1", "width": 100.0, "height": "40"}),
        ("images", {"width": None, "height": 0}),
        ("images", {"file_name": "day\\a.jpg"}),
        ("images", {"file_name": "./day/a.jpg"}),
        ("images", {"file_name": "C:\\Users\\Li\\export\\day\\a.jpg"}),
        ("images", {"file_name": "/home/li/export/day/a.jpg"}),
    ],
)
def test_other_spellings_give_the_same(coco, save_json, save_image, section, change):
    save_image("day/a.jpg"), save_image("night/a.jpg")
    clean = read_annotations(save_json(coco))
    coco[section][0].update(change)
    assert content(read_annotations(save_json(coco), check_images=True)) == content(clean)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_and_absent_keys(coco, save_json, encoding):
    clean = read_annotations(save_json(coco))
    for record in coco["annotations"]:
        del record["id"], record["area"], record["iscrowd"]
    assert content(read_annotations(save_json(coco, encoding=encoding))) == content(clean)


@pytest.mark.parametrize("flag", [{"iscrowd": 1}, {"ignore": 1}, {"iscrowd": True}, {"iscrowd": "1"}])
def test_crowds_are_ignored(coco, save_json, flag):
    coco["annotations"][0].update(flag)
    assert read_annotations(save_json(coco)).images[0].ignore.tolist() == [True]


def test_bad_boxes_are_dropped_or_clipped_and_counted(coco, save_json):
    boxes = [[0, 0, 0, 0], [90, -5, 20, 10], [200, 0, 5, 5], [5, 5, -3, 4], [float("nan"), 1, 2, 3]]
    coco["annotations"] = [{"image_id": 1, "category_id": 7, "bbox": box} for box in boxes]
    read = read_annotations(save_json(coco))
    assert read.images[0].boxes.tolist() == [[90, 0, 100, 5]]
    assert read.repairs == {"boxes without area in their image dropped": 4, "boxes clipped to their image": 1}


def test_many_boxes_are_kept_up_to_the_limit(coco, save_json, monkeypatch):
    coco["annotations"] *= 150
    assert read_annotations(save_json(coco)).box_counts().tolist() == [150, 0, 150]
    monkeypatch.setattr(limits, "MAX_BOXES_PER_IMAGE", 149)
    with pytest.raises(MmsslError, match="image 1 has 150 boxes, over the limit of 149"):
        read_annotations(save_json(coco))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    with pytest.raises(MmsslError, match="bytes, over the limit of 10"):
        read_annotations(save_json(coco))


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {"id": "img_b"}, r"images\[1\]: image id 'img_b' stands for two images"),
        ("categories", {"id": 1}, r"categories\[1\]: id 1 stands for both 'car' and 'bus'"),
        ("categories", {"name": "Bus"}, "categories 7 and 1 both have boxes"),
        ("annotations", {"image_id": 9}, r"annotations\[0\]: image_id 9 is not among the images"),
        ("annotations", {"category_id": 9}, "category_id 9 is not among the categories"),
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\[0\].*length 4.*bbox"),
        ("annotations", {"bbox": ["1,5", 2, 3, 4]}, r"annotations\[0\].*bbox\[0\].*1,5"),
    ],
)
def test_faults_name_their_record(coco, save_json, section, change, message):
    coco[section][0].update(change)
    with pytest.raises(MmsslError, match=rf"(?s)file\.json.*{message}"):
        read_annotations(save_json(coco))


def test_a_malformed_category_is_one_fault(coco, save_json):
    del coco["categories"][0]["name"]
    with pytest.raises(MmsslError, match=r"file\.json: categories\[0\].*missing required field `name`"):
        read_annotations(save_json(coco))


def test_normalised_boxes_are_refused(coco, save_json):
    for record in coco["annotations"]:
        record["bbox"] = [0.7, 0.5, 0.4, 0.2]
    with pytest.raises(MmsslError, match="normalised"):
        read_annotations(save_json(coco))


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"", "not valid JSON"), (b'{"images": [{"id"', "cut off"), (b"[]", "holds a list"), (b"\xe9\xe9\xe9", "UTF-8")],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_bytes(text)
    with pytest.raises(MmsslError, match=message):
        read_annotations(tmp_path / "a.json")


def test_names_that_lead_to_one_file_are_refused(coco, save_json, save_image):
    save_image("a.jpg")
    with pytest.raises(MmsslError, match="cannot be told apart"):
        read_annotations(save_json(coco))


def test_all_faults_come_at_once(coco, save_json, save_image):
    save_image("day/a.jpg", orientation=6)
    cut = save_image("cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-500])
    save_image("empty.jpg").write_bytes(b"")
    coco["images"] += [{"id": 3, "file_name": "cut.jpg"}, {"id": 4, "file_name": "empty.jpg"}]
    coco["annotations"][0]["category_id"] = 9
    with pytest.raises(MmsslError, match="5 faults") as error:
        read_annotations(save_json(coco), check_images=True)
    for part in ("category_id 9", "recorded as 100x40", "40x100 once its EXIF", "no such file", "cut.jpg", "is empty"):
        assert part in str(error.value)


def test_a_split_without_labels(coco, save_json):
    read = read_annotations(save_json({"images": coco["images"]}), classes=["car"])
    assert (read.category_ids, [image.boxes.shape for image in read.images]) == ((1,), [(0, 4), (0, 4)])


@pytest.mark.parametrize("absolute", [False, True])
def test_written_files_read_back(coco, save_json, tmp_path, absolute):
    coco["annotations"][0] |= {"score": 0.25, "ignore": 1}
    coco["annotations"][1] |= {"score": 0.75}
    first = read_annotations(save_json(coco))
    first.images[1].fields["group"] = np.int64(4)
    out = tmp_path / "out" / "labels.json"
    write_coco(out, first, absolute=absolute)
    second = read_annotations(out, None if absolute else tmp_path)
    assert content(second) == content(first)
    assert [(i.id, i.scores.tolist(), i.fields) for i in second.images] == [
        (1, [0.25], {"city": "上海"}),
        ("img_b", [0.75], {"group": 4}),
    ]
    assert [(a["id"], a["category_id"], a["iscrowd"]) for a in json.loads(out.read_bytes())["annotations"]] == [
        (1, 7, 1),
        (2, 1, 0),
    ]


def test_merging_uses_both_files_whole(coco, save_json):
    train, val = (read_annotations(save_json(coco, f"{split}/file.json")) for split in ("train", "val"))
    merged = merge_annotations([train, val, train])
    assert [image.id for image in merged.images] == [1, "img_b", 2, 3]
    assert merged.box_counts().tolist() == [2, 0, 2]
    assert merged.repairs == {"images listed twice kept once": 2}
    with pytest.raises(MmsslError, match="cannot be merged"):
        merge_annotations([train, read_annotations(save_json(coco), classes=["car"])])
