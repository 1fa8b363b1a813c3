import mmcv
import numpy as np
import pytest
from PIL import Image

from mmssl.io import limits
from mmssl.io.images import UnreadableImage, image_size, read_image


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", [None, 3, 6, 8])
def test_header_pixels_and_mmcv_agree_on_orientation(save_image, suffix, orientation):
    path = save_image(f"a.{suffix}", orientation=orientation)
    image = read_image(path)
    assert image_size(path) == image.shape[1::-1]
    if suffix != "webp":  # which only newer versions of OpenCV turn
        assert image_size(path) == ((40, 100) if orientation in (6, 8) else (100, 40))
    assert np.array_equal(image, mmcv.imfrombytes(path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "mode", "colour", "bgr"),
    [
        ("grey.jpg", "L", 100, (100, 100, 100)),
        ("deep.png", "I;16", 100 * 257, (100, 100, 100)),
        ("alpha.png", "RGBA", (200, 100, 50, 255), (50, 100, 200)),
        ("print.jpg", "CMYK", (55, 155, 205, 0), (50, 100, 200)),
        ("道路 1.JPG", "RGB", (200, 100, 50), (50, 100, 200)),
    ],
)
def test_every_kind_becomes_8_bit_bgr(tmp_path, name, mode, colour, bgr):
    Image.new(mode, (16, 8), colour).save(tmp_path / name, quality=100)
    image = read_image(tmp_path / name)
    assert (image.shape, image.dtype) == ((8, 16, 3), np.uint8)
    assert np.abs(image - np.array(bgr)).max() <= 3


def test_reduced_decoding(save_image):
    assert read_image(save_image("a.jpg", orientation=6), reduce=4).shape == (25, 10, 3)
    assert read_image(save_image("a.png"), reduce=2).shape == (20, 50, 3)
    assert read_image(save_image("tiny.png", (3, 3)), reduce=8).shape == (3, 3, 3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
def test_empty_and_cut_off_files_are_named(save_image, suffix, share):
    path = save_image(f"a.{suffix}")
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(UnreadableImage, match=path.name):
        read_image(path)


def test_a_trailer_after_a_jpeg_is_harmless(save_image):
    path = save_image("a.jpg")
    clean = read_image(path)
    path.write_bytes(path.read_bytes() + b"a motion photo's video")
    assert np.array_equal(read_image(path), clean)


@pytest.mark.parametrize("read", [read_image, image_size])
def test_missing_foreign_and_oversized_files(tmp_path, save_image, monkeypatch, read):
    with pytest.raises(UnreadableImage, match="no such file"):
        read(tmp_path / "absent.jpg")
    (tmp_path / "page.jpg").write_text("<html>")
    with pytest.raises(UnreadableImage, match="none of JPEG"):
        read(tmp_path / "page.jpg")
    (tmp_path / "huge.pgm").write_bytes(b"P5 13000 13000 255 ")
    with pytest.raises(UnreadableImage, match="150,000,000 pixels"):
        read(tmp_path / "huge.pgm")
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 100)
    with pytest.raises(UnreadableImage, match="limit of 100 bytes"):
        read(save_image("a.jpg"))
