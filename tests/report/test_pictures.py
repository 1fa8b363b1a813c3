import cv2
import numpy as np
import pytest

from mmssl.io.records import LabeledImage
from mmssl.report.filters import bars, box_names
from mmssl.report.pictures import Box, Picture, close_up, whole


def scene(folder, size_wh, xyxy):
    """A white box on black."""
    pixels = np.zeros((*size_wh[::-1], 3), np.uint8)
    pixels[xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]] = 255
    cv2.imwrite(str(folder / "a.jpg"), pixels)
    boxes = np.array([xyxy], float)
    return LabeledImage(1, str(folder / "a.jpg"), "a.jpg", *size_wh, boxes, np.array([0]), np.array([False]))


@pytest.mark.parametrize(
    ("size_wh", "xyxy"),
    [
        ((64, 48), (10, 10, 30, 40)),
        ((1920, 1080), (1890, 1050, 1920, 1080)),
        ((3001, 2003), (700, 300, 2500, 1900)),
        ((300, 1500), (20, 100, 200, 1400)),
        ((2000, 40), (900, 5, 960, 30)),
    ],
)
def test_boxes_lie_on_their_objects(tmp_path, size_wh, xyxy):
    image = scene(tmp_path, size_wh, xyxy)
    near = close_up(image, image.boxes[0], 0, 0.9, side=320, most_bytes=20_000)
    assert near.boxes == [near.focus]
    for picture in (near, whole(image, side=320, most_bytes=20_000)):
        pixels = cv2.imdecode(np.frombuffer(picture.jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
        assert pixels.shape == (picture.height, picture.width)
        assert max(pixels.shape) <= 320
        assert picture.boxes[0][:4] == pytest.approx(cv2.boundingRect((pixels > 127).astype(np.uint8)), abs=2)


def test_a_close_up_keeps_a_small_object_at_full_size(tmp_path):
    image = scene(tmp_path, (1920, 1080), (1000, 500, 1020, 530))
    assert close_up(image, image.boxes[0], 0, 0.9, side=320, most_bytes=20_000).focus[:4] == (150, 105, 20, 30)


def test_names_stay_in_the_picture_and_off_each_other():
    boxes = [Box(10, 50, 9, 9, 0, False), Box(12, 52, 9, 9, 1, True), Box(95, 0, 5, 9, 1, True)]
    names = box_names(Picture("a.jpg", b"", 100, 100, boxes), ["car", "truck"], size=8)
    assert names == [(10, 48, "car", False), (76, 8, "truck", True)]


def test_histogram_bars_are_logarithmic():
    assert bars([0, 0], 10, 40) == "M0 40V40h5V40h5V40z"
    assert bars([255, 15, 1, 0], 8, 40) == "M0 40V0h2V20h2V35h2V40h2V40z"
