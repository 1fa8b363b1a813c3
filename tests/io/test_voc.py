import json

import pytest

from mmssl.cli.main import main
from mmssl.errors import MmsslError
from mmssl.io.annotations import read_annotations


def box(name="car", corners=(10, 5, 90, 30), more=""):
    sides = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners))
    return f"<object>{more}<name>{name}</name><bndbox>{sides}</bndbox></object>"


def size(width, height):
    return f"<size><width>{width}</width><height>{height}</height></size>"


@pytest.fixture
def save(tmp_path):
    def save(name, text=None, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = box() if text is None else text
        path.write_text(f"<annotation>{text}</annotation>" if name.endswith(".xml") else text, encoding=encoding)
        return path

    return save


@pytest.mark.parametrize(
    ("xml", "image", "given"),
    [
        ("set/a.xml", "set/a.JPG", "set"),
        ("set/a.xml", "set/a.jpg", "set/a.xml"),
        ("set/a.jpg.xml", "set/a.jpg", "set"),
        ("set/Annotations/day/a.xml", "set/JPEGImages/day/a.png", "set"),
        ("set/Annotations/a.xml", "set/images/a.jpg", "set/Annotations"),
        ("labels/a.xml", "images/a.jpg", "labels"),
        ("labels/a.xml", "elsewhere/a.jpg", "labels"),
        ("set/renamed.xml", "set/old.jpg", "set"),
    ],
)
def test_layouts(tmp_path, save, save_image, xml, image, given):
    save(xml, "<filename>C:\\photos\\old.jpg</filename>" + box())
    save("set/._a.xml", "<")
    path = save_image(image)
    (found,) = read_annotations(tmp_path / given, tmp_path / "elsewhere", check_images=True).images
    assert (found.path, found.width, found.height) == (str(path), 100, 40)
    assert found.boxes.tolist() == [[10, 5, 90, 30]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_objects_as_tools_write_them(tmp_path, save, save_image, encoding):
    part = box("hand", (1, 1, 3, 3)).replace("object", "part")
    objects = box("Ü &amp; b", (" 1.5 ", 2.25, "3e1", 20), part) + box(" Car\n", more="<difficult>1</difficult>")
    save("a.xml", "<filename>b.jpg</filename>" + size(0, 0) + objects + box(more="<difficult/>"), encoding)
    save_image("a.jpg"), save_image("b.jpg")
    labels = read_annotations(tmp_path, check_images=True)
    (image,) = labels.images
    assert (labels.classes, labels.category_ids) == (("Car", "Ü & b"), (1, 2))
    assert (image.id, image.file_name, image.width) == ("a", "a.jpg", 100)
    assert image.boxes[0].tolist() == [1.5, 2.25, 30, 20]
    assert (image.labels.tolist(), image.ignore.tolist()) == ([1, 0, 0], [False, True, False])


def test_lists_choose_images_and_a_folder_of_several_sets_is_refused(tmp_path, save):
    for name in ("a 1", "b", "c", "unlisted"):
        save(f"Annotations/{name}.xml")
    train = save("ImageSets/Main/train.txt", "a 1\r\n\r\nb -1\r\nc.jpg\r\nempty\r\n", "utf-8-sig")
    for given in (train, tmp_path):
        images = read_annotations(given).images
        assert {image.id: len(image.boxes) for image in images} == {"a 1": 1, "b": 1, "c": 1, "empty": 0}
    with pytest.raises(MmsslError, match="none of its lines"):
        read_annotations(save("ImageSets/Main/val.txt", "other"))
    with pytest.raises(MmsslError, match=r"several.*Main/val\.txt"):
        read_annotations(tmp_path)
    save("export/train/a.xml"), save("export/valid/b.xml")
    with pytest.raises(MmsslError, match=r"several.*'train', 'valid'"):
        read_annotations(tmp_path / "export")


def test_a_class_may_be_absent_but_not_misspelt(tmp_path, save):
    save("a.xml", box("car") + box("van"))
    labels = read_annotations(tmp_path, classes=["van", "bus", "Car"])
    assert (labels.category_ids, labels.images[0].labels.tolist()) == ((3, 1, 2), [2, 0])
    with pytest.raises(MmsslError, match=r"no category is named 'vam'.*'van'"):
        read_annotations(tmp_path, classes=["car", "vam"])
    save("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nbus:1,2,3::\n")
    assert read_annotations(tmp_path).classes == ("bus", "car", "van")


@pytest.mark.parametrize(
    ("stated", "corners", "orientation", "mended"),
    [
        ((40, 100), (10, 5, 90, 30), None, True),
        ((640, 480), (10, 5, 90, 30), None, True),
        ((1, 1), (10, 5, 90, 30), None, True),
        ((200, 80), (20, 10, 180, 60), None, False),
        ((50, 20), (5, 2, 45, 15), None, False),
        ((100, 40), (5, 2, 30, 15), 6, False),
    ],
)
def test_a_wrong_size_is_mended_unless_the_image_may_have_changed(
    tmp_path, save, save_image, stated, corners, orientation, mended
):
    save("a.xml", size(*stated) + box(corners=corners))
    save_image("a.jpg", orientation=orientation)
    if mended:
        labels = read_annotations(tmp_path, check_images=True)
        assert (labels.images[0].width, labels.images[0].boxes.tolist()) == (100, [list(corners)])
        assert labels.repairs == {"wrong sizes replaced by the image's own": 1}
    else:
        with pytest.raises(MmsslError, match="is recorded as"):
            read_annotations(tmp_path, check_images=True)


def test_all_faults_are_named_at_once(tmp_path, save, save_image):
    with pytest.raises(MmsslError, match="no XML file"):
        read_annotations(tmp_path)
    save("a.xml", "<object>"), save("b.xml", box(corners=("1,5", 2, 3, 4))), save("c.xml", box(""))
    (tmp_path / "d.xml").write_text("<annotations/>")
    save("e.xml"), save_image("e.jpg"), save_image("e.png")
    save("f.xml"), save_image("f.jpg"), save("g.xml", "<filename>f.jpg</filename>")
    causes = r"(?s)6 faults.*a\.xml.*line 1.*b\.xml.*'1,5'.*no <name>.*<annotations>.*e\.png.*g\.xml.*as f\.xml"
    with pytest.raises(MmsslError, match=causes):
        read_annotations(tmp_path)


@pytest.mark.parametrize(("category", "options"), [(2, []), (1, ["--classes", "van", "bus", "car"])])
def test_eval_needs_no_images(tmp_path, save, save_json, capsys, category, options):
    save("set/007.xml", box("van")), save("set/008.xml", box("car"))
    results = save_json([dict(image_id=7, category_id=category, bbox=[10, 5, 80, 25], score=0.9)])
    main(["eval", str(tmp_path / "set"), str(results), "--json", *options])
    scores = json.loads(capsys.readouterr().out)["classes"]
    assert {name: round(own["AP"], 3) for name, own in scores.items()} == {"car": 0, "van": 1}
