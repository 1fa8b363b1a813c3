"""Drawing source images straight into a training sample, each with a single warp."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from mmssl.io.images import read_image

GREY = 114


class Tile(NamedTuple):
    """The `xyxy` part `window` of a data set's record, and the 3x3 map from its pixels to the sample's."""

    record: dict
    window: tuple[float, float, float, float]
    matrix: np.ndarray


class ImageCache:
    """Keeps decoded images until its budget is spent.

    Nothing is evicted: under random access that would add work and no hits.
    """

    def __init__(self, megabytes: float) -> None:
        self.room = megabytes * 2**20
        self.images: dict[str, tuple[int, np.ndarray]] = {}

    def read(self, path: str, scale: float) -> tuple[int, np.ndarray]:
        """The image, with at least `scale` times its resolution, and the factor by which it was reduced."""
        reduce = next((factor for factor in (8, 4, 2) if scale * factor <= 1), 1)
        held = self.images.get(path)
        if held and held[0] <= reduce:
            return held
        image = read_image(path, reduce)
        growth = image.nbytes - (held[1].nbytes if held else 0)
        if growth <= self.room:
            self.room -= growth
            self.images[path] = reduce, image
        return reduce, image


def affine(scale: float = 1, x: float = 0, y: float = 0, degrees: float = 0) -> np.ndarray:
    """Scale and rotate about the origin, then shift."""
    cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def map_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The upright boxes around the mapped `xyxy` boxes."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 @ matrix[:2, :2].T + matrix[:2, 2]
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2 @ np.abs(matrix[:2, :2]).T
    return np.hstack([centres - halves, centres + halves])


def draw(canvas: np.ndarray, tile: Tile, cache: ImageCache) -> None:
    """Warp a tile into the canvas. One that falls outside is not even decoded."""
    height, width = canvas.shape[:2]
    area = map_boxes(np.array([tile.window]), tile.matrix)[0].round().clip(0, [width, height] * 2)
    left, top, right, bottom = area.astype(int)
    if left == right or top == bottom:
        return
    _, image = cache.read(tile.record["img_path"], math.hypot(*tile.matrix[0, :2]))
    zoom = max(tile.record["width"], tile.record["height"]) / max(image.shape[:2])
    x0, y0 = (int(edge / zoom) for edge in tile.window[:2])
    x1, y1 = (math.ceil(edge / zoom) for edge in tile.window[2:])
    # OpenCV puts a pixel's centre at whole coordinates; boxes have its corner there.
    matrix = affine(1, -left - 0.5, -top - 0.5) @ tile.matrix @ affine(zoom) @ affine(1, x0 + 0.5, y0 + 0.5)
    target = canvas[top:bottom, left:right]
    border = cv2.BORDER_TRANSPARENT if matrix[0, 1] else cv2.BORDER_REPLICATE
    cv2.warpAffine(image[y0:y1, x0:x1], matrix[:2], target.shape[1::-1], target, cv2.INTER_LINEAR, border)


def visible_boxes(tile: Tile, size_wh: tuple[int, int], min_area_ratio: float) -> np.ndarray:
    """Rows of `xyxy`, label and ignore flag for the boxes of which enough is seen in the sample."""
    rows = np.array(
        [[*box["bbox"], box["bbox_label"], box["ignore_flag"]] for box in tile.record["instances"]], np.float64
    ).reshape(-1, 6)
    whole = map_boxes(rows[:, :4], tile.matrix)
    inside = rows[:, :4].clip(tile.window[:2] * 2, tile.window[2:] * 2)
    seen = map_boxes(inside, tile.matrix).clip(0, size_wh * 2)
    sides = seen[:, 2:] - seen[:, :2]
    keep = (
        (inside[:, 2:] > inside[:, :2]).all(1)
        & (sides.min(1) > 2)
        & (sides.max(1) < 20 * sides.min(1))
        & (sides.prod(1) > min_area_ratio * (whole[:, 2:] - whole[:, :2]).prod(1))
    )
    return np.hstack([seen, rows[:, 4:]])[keep]


def jitter_colours(image: np.ndarray, hsv_gains: tuple[float, float, float]) -> None:
    """Multiply hue, saturation and value by random gains, in place."""
    table = np.arange(256)[:, None] * (1 + np.random.uniform(-1, 1, 3) * hsv_gains)
    table[:, 0] %= 180
    lookup = table.clip(0, 255).astype(np.uint8)[None]
    for top in range(0, len(image), 64):  # in strips, which stay in the processor's cache
        strip = image[top : top + 64]
        cv2.cvtColor(strip, cv2.COLOR_BGR2HSV, strip)
        cv2.LUT(strip, lookup, strip)
        cv2.cvtColor(strip, cv2.COLOR_HSV2BGR, strip)
