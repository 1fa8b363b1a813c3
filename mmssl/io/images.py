"""Decoding images. An image is taken upright, with its EXIF orientation applied, as mmcv loads it."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.files import patiently

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "JPEG2000")
_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_ORIENTATION_TAG = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


class UnreadableImage(MmsslError):
    """An image that is missing, empty, cut off, damaged or over the limits."""


def read_image(path: str | Path, reduce: int = 1, upright: bool = True) -> np.ndarray:
    """The image as BGR, uint8, (height, width, 3): upright, or else as it is stored.

    With `reduce` of 2, 4 or 8 each side is about that many times shorter, which makes a JPEG faster to decode.
    Take the exact scale from the result's shape.
    """
    return patiently(lambda: _read_image(path, reduce, upright))


def _read_image(path: str | Path, reduce: int, upright: bool) -> np.ndarray:
    flags = _FLAGS[reduce]
    with _decoding(path):
        with open(path, "rb") as file:
            data = file.read()
        with _open(io.BytesIO(data)) as header:
            if min(header.size) < reduce:
                flags = _FLAGS[1]
            if data.startswith(_JPEG_START) and not data.endswith(_JPEG_END):
                # Either cut off, which OpenCV may fill with grey, or followed by a camera's trailer. Pillow can tell.
                header.draft(None, (1, 1))
                header.load()
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION))
        if image is None:
            raise ValueError("it is cut off or damaged")
    return image


def image_size(path: str | Path) -> tuple[int, int]:
    """The upright image's (width, height), from the header unless it is a turned image other than a JPEG."""
    return patiently(lambda: _image_size(path))


def _image_size(path: str | Path) -> tuple[int, int]:
    with _decoding(path), _open(path) as header:
        if _orientation(header) not in _QUARTER_TURNS:
            return header.size
        if header.format in ("JPEG", "MPO"):
            return header.height, header.width
    height, width, _ = read_image(path).shape  # whether these are turned depends on the libraries' versions
    return width, height


def stored_size(path: str | Path) -> tuple[int, int]:
    """The (width, height) without EXIF orientation."""
    with _decoding(path), _open(path) as header:
        return header.size


def has_orientation(path: str | Path) -> bool:
    """Whether EXIF asks for the image to be turned or mirrored."""
    with _decoding(path), _open(path) as header:
        return _orientation(header) in range(2, 9)


def encode_jpeg(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


def _orientation(header: Image.Image) -> int | None:
    """Not `getexif`, which decodes a whole PNG, and heeds XMP although OpenCV does not."""
    if header.format == "TIFF":
        return header.getexif().get(_ORIENTATION_TAG)
    exif = Image.Exif()
    try:
        exif.load(header.info.get("exif", b""))
    except (SyntaxError, struct.error):  # OpenCV too passes over a damaged block
        return None
    return exif.get(_ORIENTATION_TAG)


def _open(source: str | Path | io.BytesIO) -> Image.Image:
    header = Image.open(source, formats=_FORMATS)
    if header.width * header.height > limits.MAX_IMAGE_PIXELS:
        header.close()
        raise Image.DecompressionBombError
    return header


@contextmanager
def _decoding(path: str | Path) -> Iterator[None]:
    """Check the file's size, and turn every failure in the block into an `UnreadableImage`."""
    try:
        size = os.path.getsize(path)
        if size == 0:
            raise ValueError("the file is empty")
        if size > limits.MAX_IMAGE_BYTES:
            raise ValueError(f"it is over the limit of {limits.MAX_IMAGE_BYTES:,} bytes")
        yield
    except (OSError, ValueError, SyntaxError, cv2.error, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"Cannot read the image {path}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "there is no such file. Check the image folder"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels. Shrink it or cut it into tiles"
    if isinstance(error, UnidentifiedImageError):
        return f"it is damaged, or none of {', '.join(_FORMATS)}. Convert or remove it"
    return f"{getattr(error, 'strerror', None) or error}. Replace or remove it"
