import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmssl.demo.scenes import draw_scene
from mmssl.io.known import KnownImages


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    for number in range(40):
        cv2.imwrite(str(folder / f"{number}.jpg"), draw_scene(np.random.default_rng(number), (480, 320)).image)
    return folder, KnownImages(str(folder / f"{number}.jpg") for number in range(20))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 39), st.integers(240, 900), st.integers(160, 600), st.integers(40, 95), st.sampled_from([1, 2, 3])
)
def test_copies_are_known_and_other_pictures_are_not(pictures, number, width, height, quality, interpolation):
    folder, known = pictures
    copy = cv2.resize(cv2.imread(str(folder / f"{number}.jpg")), (width, height), interpolation=interpolation)
    cv2.imwrite(str(folder / "copy.jpg"), copy, [cv2.IMWRITE_JPEG_QUALITY, quality])
    assert (folder / "copy.jpg" in known) == (number < 20)


def test_a_fixed_cameras_pictures_differ_by_one_small_object(tmp_path):
    for name, left in (("a", 300), ("b", 900)):
        image = np.tile(np.linspace(60, 160, 1600, dtype=np.uint8)[:, None], (1200, 1, 3))
        image[600:610, left : left + 10] += 90
        cv2.imwrite(str(tmp_path / f"{name}.jpg"), image)
        cv2.imwrite(str(tmp_path / f"{name}.png"), cv2.resize(image, (800, 600)))
    known = KnownImages([str(tmp_path / "a.jpg")])
    assert [tmp_path / name in known for name in ("a.png", "b.jpg", "b.png")] == [True, False, False]
