import os
import tracemalloc

import pytest

from mmssl.errors import MmsslError
from mmssl.io.pool import iter_pool


@pytest.fixture
def touch(tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return [str(tmp_path / name) for name in names]

    return make


def test_a_folder_is_sorted_and_holds_only_images(tmp_path, touch):
    names = ["a b.JPG", "clip/1.png", "z.jpeg", "道路.jpg"]
    paths = touch(*names)
    touch(".DS_Store", "._z.jpeg", "notes.txt", "__MACOSX/z.jpeg", ".cache/x.jpg")
    (tmp_path / "clip/loop").symlink_to(tmp_path)
    assert [image[:3] for image in iter_pool(tmp_path)] == list(zip([1, 2, 3, 4], paths, names))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("bare", [False, True])
def test_records_keep_their_ids_and_fields(tmp_path, save_json, encoding, bare):
    records = [{"id": "7", "file_name": "路.jpg", "width": 1920.0}, {"id": 3.0, "file_name": "b.jpg"}] * 2
    path = save_json(records if bare else {"annotations": [{"bbox": None}], "images": records}, encoding=encoding)
    assert list(iter_pool(path, tmp_path / "images")) == [
        ("7", str(tmp_path / "images/路.jpg"), "路.jpg", {"width": 1920.0}),
        (3, str(tmp_path / "images/b.jpg"), "b.jpg", {}),
    ]


@pytest.mark.parametrize("image_dir", [None, ".", "SSLAD-2D", "SSLAD-2D/unlabel", "SSLAD-2D/unlabel/image_0"])
def test_soda10m_names_resolve_from_any_level(tmp_path, touch, save_json, monkeypatch, image_dir):
    names = [f"SSLAD-2D/unlabel/image_0/{number}.jpg" for number in range(20)]
    paths = touch(*names)
    path = save_json([{"file_name": name} for name in names], "SSLAD-2D/unlabel/annotations/instance_unlabel_0.json")
    looked_at, exists = [], os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda path: looked_at.append(path) or exists(path))
    assert [image.path for image in iter_pool(path, image_dir and tmp_path / image_dir)] == paths
    assert len(looked_at) <= 2


def test_lists_of_paths(tmp_path, touch, save_json):
    paths = touch("x/a b.jpg", "x/b.jpg", "x/c.jpg", "#1.jpg")
    text = f'\ufeff# the pool\r\n"C:\\data\\x\\a b.jpg"\r\n\r\n x/b.jpg \r\nx/._b.jpg\r\n{paths[2]}\r\n#1.jpg'
    (tmp_path / "pool.txt").write_bytes(text.encode())
    for source in (tmp_path / "pool.txt", save_json(paths), paths):
        assert [image[:2] for image in iter_pool(source)] == list(enumerate(paths, 1))


def test_a_missing_image_is_listed_as_written(tmp_path, save_json):
    assert [image.path for image in iter_pool(save_json(["a/x.jpg", "b/x.jpg"]))] == [
        str(tmp_path / "a/x.jpg"),
        str(tmp_path / "b/x.jpg"),
    ]


def test_ids_stay_unique_across_sources(tmp_path, touch, save_json):
    touch("more/a.jpg", "more/b.jpg")
    first = save_json([{"id": 1, "file_name": "a.jpg"}, {"id": "2", "file_name": "b.jpg"}], "1.json")
    second = save_json([{"id": 2, "file_name": "c.jpg"}, {"id": 50, "file_name": "d.jpg"}], "2.json")
    assert [image.id for image in iter_pool([first, second, tmp_path / "more"])] == [1, "2", 3, 50, 51, 52]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.json", b'[{"id": 1, "file_name": "a"}, {"id": "1", "file_name": "b"}]', "entry 2: image id '1' stands"),
        ("a.json", b'[{"id": 1}]', "entry 1: expected a path"),
        ("a.json", b'["day/x.jpg", "night/x.jpg"]', "cannot be told apart"),
        ("a.json", b'{"images": [{"id"', "not valid JSON"),
        ("a.json", b"", "not valid JSON"),
        ("a.json", b'{"images": []}', "no image in"),
        ("a.json", '["x.jpg"]'.encode("utf-16"), "not UTF-8"),
        ("a.txt", "x.jpg".encode("utf-16"), "not UTF-8"),
        ("a.txt", b'{"images": []}', "must end in .json"),
        ("a.txt", b"\n", "no image in"),
    ],
)
def test_faults(tmp_path, touch, name, data, message):
    touch("x.jpg")
    (tmp_path / name).write_bytes(data)
    with pytest.raises(MmsslError, match=message):
        list(iter_pool(tmp_path / name))


def test_a_missing_source(tmp_path):
    with pytest.raises(MmsslError, match=r"Cannot read .*absent"):
        list(iter_pool(tmp_path / "absent"))


def test_a_long_list_is_not_loaded_to_give_its_first_image(save_json):
    path = save_json({"images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(100_000)]})
    tracemalloc.start()
    first = next(iter_pool(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.id == 0
    assert peak < path.stat().st_size
