import numpy as np
import pytest

from mmssl.errors import MmsslError
from mmssl.io.annotations import read_annotations

YAML = "train: train/images\nnames: [car, bus]\n"
BOX = "1 0.2 0.25 0.2 0.25\n"


@pytest.fixture
def data(tmp_path, save_image):
    def save(settings=YAML, labels=BOX):
        save_image("train/images/a.1.jpg")
        save_image("train/images/b.jpg")
        (tmp_path / "train/labels").mkdir()
        (tmp_path / "train/labels/a.1.txt").write_bytes(labels.encode())
        (tmp_path / "list.txt").write_text("./train/images/a.1.jpg\n./train/images/b.jpg\n")
        (tmp_path / "data.yaml").write_bytes(settings.encode())
        return tmp_path / "data.yaml"

    return save


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        (YAML, BOX),
        ("train: ../train/images\nnc: 2\nnames: ['car', 'bus']", BOX),
        ("path: /content/elsewhere\ntrain: train\\images\\\nnames:\n  1: bus\n  0: car", BOX),
        ("path: train\ntrain: [images]\nnames: [Car, Bus]", BOX),
        ("train: D:\\sets\\roads\\train\\images\nnames: [car, bus]", BOX),
        ("Train: train/images\ntest: null\nnames: [car, bus]", BOX),
        ("train: list.txt\nnames: [car, bus]", BOX),
        ("\ufeff" + YAML.replace("\n", "\r\n"), "\ufeff\r\n1.0\t0.2  2.5e-1 .2 0.25 \r\n\r\n"),
        (YAML, "1 0.1 0.125 0.3 0.125 0.2 0.375"),
        (YAML + "kpt_shape: [1, 3]", "1 0.2 0.25 0.2 0.25 0.2 0.2 2"),
    ],
)
def test_layouts_give_the_same(data, settings, labels):
    read = read_annotations(data(settings, labels), classes=["bus", "car"], check_images=True)
    first, second = read.images
    assert (read.category_ids, first.id, first.width, first.height, first.labels.tolist()) == ((1, 0), 1, 100, 40, [0])
    np.testing.assert_allclose(first.boxes, [[10, 5, 30, 15]])
    assert len(second.boxes) == 0
    assert read.repairs == {"images without a label file taken as empty": 1}


def test_fractions_are_of_the_upright_image(data, save_image):
    path = data()
    save_image("train/images/a.1.jpg", orientation=6)
    np.testing.assert_allclose(read_annotations(path).images[0].boxes, [[4, 12.5, 12, 37.5]])


def test_what_ultralytics_accepts(data):
    path = data("train: train/images\nvalidation: train/images\ntest: null\nnc: 2", BOX + BOX)
    read = read_annotations(path, split="test")
    assert read.classes == ("class_0", "class_1") and len(read.images[0].boxes) == 1
    assert read.repairs["repeated label rows dropped"] == 1


def test_darknets_files_give_the_same(data, tmp_path):
    expected = read_annotations(data())
    (tmp_path / "obj.names").write_text("car\r\nbus\r\n")
    (tmp_path / "obj.data").write_text("classes = 2\ntrain = data/list.txt\nnames = data/obj.names\nbackup = backup/")
    read = read_annotations(tmp_path / "obj.data")
    assert read.classes == expected.classes and read.images[0].boxes.tolist() == expected.images[0].boxes.tolist()


def test_path_may_be_meant_from_the_working_folder(data, tmp_path, monkeypatch):
    (tmp_path / "yolov5/data").mkdir(parents=True)
    data("path: ../train\ntrain: images\nnames: [car, bus]").rename(tmp_path / "yolov5/data/set.yaml")
    monkeypatch.chdir(tmp_path / "yolov5")
    assert len(read_annotations("data/set.yaml").images) == 2


def test_names_stay_text(data):
    assert read_annotations(data("train: train/images\nnames: [no, 010]")).classes == ("no", "010")


def test_every_bad_line_is_named(data):
    with pytest.raises(MmsslError, match=r"(?s)4 faults.*1: class 2.*2: coordinates.*3: expected.*4: .*0,5"):
        read_annotations(data(labels="2 .5 .5 .1 .1\n0 50 20 10 10\n0 .5 .5\n0 0,5 0,5 0,1 0,1"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("val: train/images\nnames: [a, b]", "no folder or list of images for 'train'. Its splits are: 'val'"),
        ("train: absent\nnames: [a, b]", "absent', which does not exist"),
        ("train: train/images", "'names' must list"),
        (YAML + "nc: 3", "'nc' is 3"),
        ("names: [a", "not valid YAML"),
        ("", "not a YOLO data.yaml"),
    ],
)
def test_bad_settings(data, settings, message):
    with pytest.raises(MmsslError, match=message):
        read_annotations(data(settings))


def test_only_a_test_split_may_lack_all_labels(data, save_image):
    save_image("other/c.jpg")
    path = data(YAML + "val: other\ntest: other")
    assert len(read_annotations(path, split="test").images) == 1
    with pytest.raises(MmsslError, match="no image of 'val' has a label file"):
        read_annotations(path, split="val")
