"""Small JPEGs of pool images, with their boxes in the JPEG's pixels for the page to draw over them."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from mmssl.io.images import read_image
from mmssl.io.records import LabeledImage

MOST_BOXES = 100
CONTEXT = 2.5  # how many times wider or higher than its box a close-up is
_QUALITIES = (85, 70, 55, 40)


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int
    label: int
    uncertain: bool


class Picture(msgspec.Struct):
    """`score` and `focus` belong to the box that a close-up is about."""

    name: str
    jpeg: bytes
    width: int
    height: int
    boxes: list[Box]
    focus: Box | None = None
    score: float | None = None


def whole(image: LabeledImage, side: int, most_bytes: int) -> Picture:
    """At most `side` pixels wide and high. Like `close_up`, it raises `UnreadableImage`."""
    return _picture(image, np.array([0, 0, image.width, image.height]), side, most_bytes)[0]


def close_up(image: LabeledImage, box: np.ndarray, label: int, score: float, side: int, most_bytes: int) -> Picture:
    """The surroundings of one box, in 4:3 where the image allows, so that a small object can be judged."""
    bounds, shape = np.array([image.width, image.height]), np.array([1, 0.75])
    size = np.minimum(max(CONTEXT * ((box[2:] - box[:2]) / shape).max(), side) * shape, bounds)
    size = np.maximum((size / shape).min() * shape, np.minimum(box[2:] - box[:2], bounds))
    corner = np.clip((box[:2] + box[2:] - size) / 2, 0, bounds - size)
    window = np.r_[corner, corner + size]
    picture, window = _picture(image, window, side, most_bytes)
    picture.focus = Box._make([*_placed(box[None], window, picture)[0].tolist(), label, False])
    picture.score = score
    return picture


def _picture(image: LabeledImage, window: np.ndarray, side: int, most_bytes: int) -> tuple[Picture, np.ndarray]:
    """The picture, and the window as moved to whole pixels."""
    longest = (window[2:] - window[:2]).max()
    pixels = read_image(image.path, reduce=next((n for n in (8, 4, 2) if longest / n >= side), 1))
    scale = np.tile([pixels.shape[1] / image.width, pixels.shape[0] / image.height], 2)
    left, top, right, bottom = cut = np.r_[np.floor(window * scale)[:2], np.ceil(window * scale)[2:]].astype(int)
    jpeg, width, height = _encode(pixels[top:bottom, left:right], side, most_bytes)
    picture, window = Picture(image.file_name, jpeg, width, height, []), cut / scale
    placed = _placed(image.boxes, window, picture)
    for row in np.flatnonzero(placed[:, 2:].all(1))[:MOST_BOXES]:
        picture.boxes.append(Box._make([*placed[row].tolist(), int(image.labels[row]), bool(image.ignore[row])]))
    return picture, window


def _placed(xyxy: np.ndarray, window: np.ndarray, picture: Picture) -> np.ndarray:
    """Boxes as x, y, width and height within the picture. One outside it has no area."""
    size = np.tile([picture.width, picture.height], 2)
    corners = np.clip((xyxy - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2), 0, 1) * size
    starts, ends = np.floor(corners[:, :2] + 1e-6), np.ceil(corners[:, 2:] - 1e-6)
    return np.c_[starts, ends - starts].astype(int)


def _encode(pixels: np.ndarray, side: int, most_bytes: int) -> tuple[bytes, int, int]:
    """The JPEG with its width and height. Quality gives way first, then size."""
    shrink = min(1, side / max(pixels.shape[:2]))
    height, width = (max(1, round(length * shrink)) for length in pixels.shape[:2])
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    for quality in _QUALITIES:
        jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]
        if jpeg.size <= most_bytes:
            return jpeg.tobytes(), width, height
    return _encode(pixels, max(width, height) * 3 // 4, most_bytes)
