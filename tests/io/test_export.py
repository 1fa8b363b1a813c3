from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from mmssl.errors import MmsslError
from mmssl.io.annotations import read_annotations
from mmssl.io.export import write_set
from mmssl.io.images import image_size, read_image
from mmssl.io.owned_folder import claim_folder
from mmssl.io.records import Annotations, LabeledImage
from mmssl.io.review import write_review

CLASSES = ("no", "a <&> b: Ü", "unused")
BOXES = [[2.25, 3, 20, 30.75], [5, 5, 15, 15], [30.1, 9, 30.4, 12]]
COCO_FILE = "annotations/instances_train.json"


@pytest.fixture
def labels(save_image):
    paths = [save_image("day/x y.jpg"), save_image("night/X_y.png"), save_image("turned.JPEG", orientation=6)]
    rows = np.array(BOXES, np.float32), np.array([1, 2, 0]), np.array([False, True, False]), np.array([0.9, 0.3, 0.8])
    images = [LabeledImage(f"id{n}", str(path), path.name, *image_size(path), *rows) for n, path in enumerate(paths)]
    return Annotations(CLASSES, (7, 0, 3), images)


@pytest.mark.parametrize(
    ("format", "file", "images", "boxes"),
    [
        ("coco", COCO_FILE, "images/train", BOXES[::2]),
        ("yolo", "data.yaml", None, BOXES[::2]),
        ("voc", "", None, [[2, 3, 20, 31], [30, 9, 31, 12]]),
    ],
)
def test_a_moved_set_reads_back_without_its_uncertain_boxes(tmp_path, labels, format, file, images, boxes):
    write_set(tmp_path / "out", labels, format)
    out = (tmp_path / "out").rename(tmp_path / "moved")
    back = read_annotations(out / file, images and out / images, check_images=True)
    assert sorted(back.classes) == sorted(CLASSES) and not back.repairs
    by_name = {Path(image.path).name: image for image in back.images}
    for name, original in zip(["x_y.jpg", "X_y_2.png", "turned.jpg"], labels.images):
        image = by_name.pop(name)
        assert [back.classes[label] for label in image.labels] == [CLASSES[1], "no"]
        np.testing.assert_allclose(image.boxes, boxes, atol=1e-3)
        assert np.abs(np.array(Image.open(image.path))[..., ::-1] - read_image(original.path).astype(int)).mean() < 3
    assert not by_name


def test_other_readers_take_the_sets(tmp_path, labels):
    for format in ("coco", "yolo", "voc"):
        write_set(tmp_path / format, labels, format)
    coco = COCO(tmp_path / "coco" / COCO_FILE)
    assert {id_: category["name"] for id_, category in coco.cats.items()} == dict(enumerate(CLASSES, 1))
    assert coco.imgs[1]["original_file_name"] == "x y.jpg"
    box = coco.imgToAnns[1][0]
    assert (box["category_id"], box["bbox"], box["segmentation"]) == (2, [2.25, 3, 17.75, 27.75], [])
    assert yaml.safe_load((tmp_path / "yolo/data.yaml").read_bytes())["names"] == list(CLASSES)
    assert (tmp_path / "yolo/labels/train/x_y.txt").read_text().startswith("1 0.111250 0.421875 0.177500 0.693750\n")
    assert int(ElementTree.parse(tmp_path / "voc/Annotations/x_y.xml").findtext("object/bndbox/ymax")) == 31


@pytest.mark.parametrize("name", ["data.yaml", "labels/train/x_y.txt", "images/train/mine.jpg", ".notes"])
def test_only_an_unedited_set_of_ours_is_replaced(tmp_path, labels, name):
    out = tmp_path / "out"
    write_set(out, labels, "voc")
    write_set(out, labels, "yolo")
    assert not (out / "Annotations").exists()
    (out / name).write_text("mine")
    with pytest.raises(MmsslError, match=f"{name} exists"):
        write_set(out, labels, "coco")
    assert (out / name).read_text() == "mine" and not list(tmp_path.glob(".*"))


def test_inputs_are_kept_apart_and_a_failure_keeps_the_earlier_set(tmp_path, labels):
    out = tmp_path / "out"
    write_set(out, labels, "yolo")
    for source in (out / "images", tmp_path):
        with pytest.raises(MmsslError, match="within one another"):
            claim_folder(out, [source])
    with pytest.raises(MmsslError, match="is a file"):
        claim_folder(out / "data.yaml")
    Path(labels.images[1].path).unlink()
    with pytest.raises(MmsslError, match="no such file"):
        write_set(out, labels, "voc")
    assert len(read_annotations(out / "data.yaml").images) == 3


def test_the_review_folder_sorts_by_rank_and_shows_uncertain_boxes(tmp_path, labels):
    labels.images = labels.images[::-1] * 4
    write_review(tmp_path / "review", labels)
    coco, names = COCO(tmp_path / "review" / COCO_FILE), sorted((tmp_path / "review/images/train").iterdir())
    assert [coco.imgs[rank]["file_name"] for rank in range(1, 13)] == [path.name for path in names]
    assert names[0].name == "01_turned.jpg"
    assert [box["iscrowd"] for box in coco.imgToAnns[1]] == [0, 0, 0]
