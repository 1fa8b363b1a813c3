"""Drawing source images straight into a training sample, each with a single warp."""

from __future__ import annotations

import math
from typing import ClassVar, NamedTuple
from weakref import WeakValueDictionary

import cv2
import numpy as np
from torch.utils.data import get_worker_info

from mmssl.io.images import read_image
from mmssl.jit import compiled

GREY = 114
Decoded = dict[str, tuple[int, np.ndarray]]  # by path, the factor by which an image was reduced, and its pixels


class Tile(NamedTuple):
    """The `xyxy` part `window` of a data set's record, and the 3x3 map from its pixels to the sample's."""

    record: dict
    window: tuple[float, float, float, float]
    matrix: np.ndarray


class ImageCache:
    """Keeps decoded images until its budget is spent.

    Nothing is evicted: under random access that would add work and no hits. A loader's workers divide the budget.
    """

    _shared: ClassVar[WeakValueDictionary[float, ImageCache]] = WeakValueDictionary()

    @classmethod
    def shared(cls, megabytes: float) -> ImageCache:
        """The one cache of all transforms in this process that ask for as much."""
        return cls._shared.setdefault(megabytes, cls(megabytes))

    def __init__(self, megabytes: float) -> None:
        self.budget, self.used = megabytes * 2**20, 0
        self.images: Decoded = {}
        self.overflowed = False

    def read(self, path: str, scale: float, spare: Decoded | None = None) -> tuple[int, np.ndarray]:
        """The image, with at least `scale` times its resolution, and the factor by which it was reduced.

        `spare` keeps the image if the budget cannot.
        """
        reduce = next((factor for factor in (8, 4, 2) if scale * factor <= 1), 1)
        held, spare = self.images.get(path), {} if spare is None else spare
        for found in (held, spare.get(path)):
            if found and found[0] <= reduce:
                return found
        image = read_image(path, reduce)
        growth = image.nbytes - (held[1].nbytes if held else 0)
        if self.used + growth <= self.budget / getattr(get_worker_info(), "num_workers", 1):
            self.used += growth
            self.images[path] = reduce, image
        else:
            self.overflowed, spare[path] = True, (reduce, image)
        return reduce, image


def affine(scale: float = 1, x: float = 0, y: float = 0, degrees: float = 0) -> np.ndarray:
    """Scale and rotate about the origin, then shift."""
    cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


@compiled
def _map_box(box: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The upright box around the mapped `xyxy` box."""
    mapped = np.empty(4)
    for axis in range(2):
        row = matrix[axis]
        centre = (row[0] * (box[0] + box[2]) + row[1] * (box[1] + box[3])) / 2 + row[2]
        half = (abs(row[0]) * (box[2] - box[0]) + abs(row[1]) * (box[3] - box[1])) / 2
        mapped[axis], mapped[axis + 2] = centre - half, centre + half
    return mapped


@compiled
def _clip(box: np.ndarray, x0: float, y0: float, x1: float, y1: float) -> np.ndarray:
    return np.minimum(np.maximum(box, np.array([x0, y0, x0, y0])), np.array([x1, y1, x1, y1]))


@compiled
def _covered(window: np.ndarray, matrix: np.ndarray, width: float, height: float) -> tuple[int, int, int, int]:
    area = _clip(_map_box(window, matrix), 0.0, 0.0, width, height)
    return round(area[0]), round(area[1]), round(area[2]), round(area[3])


@compiled
def _between_crops(matrix: np.ndarray, zoom: float, x0: float, y0: float, left: float, top: float) -> np.ndarray:
    """The 2x3 map from an image that is `zoom` times smaller, with (x0, y0) and (left, top) as the two origins."""
    result = matrix[:2] * zoom
    for axis, origin in enumerate((left, top)):
        result[axis, 2] = result[axis, 0] * x0 + result[axis, 1] * y0 + matrix[axis, 2] - origin
    return result


def draw(canvas: np.ndarray, tile: Tile, cache: ImageCache) -> None:
    """Warp a tile into the canvas. One that falls outside is not even decoded."""
    height, width = canvas.shape[:2]
    left, top, right, bottom = _covered(np.array(tile.window), tile.matrix, float(width), float(height))
    if left == right or top == bottom:
        return
    _, image = cache.read(tile.record["img_path"], math.hypot(*tile.matrix[0, :2]), tile.record.get("decoded"))
    zoom = max(tile.record["width"], tile.record["height"]) / max(image.shape[:2])
    x0, y0 = (int(edge / zoom) for edge in tile.window[:2])
    x1, y1 = (math.ceil(edge / zoom) for edge in tile.window[2:])
    # OpenCV puts a pixel's centre at whole coordinates; boxes have its corner there.
    matrix = _between_crops(tile.matrix, zoom, x0 + 0.5, y0 + 0.5, left + 0.5, top + 0.5)
    target = canvas[top:bottom, left:right]
    border = cv2.BORDER_TRANSPARENT if matrix[0, 1] else cv2.BORDER_REPLICATE
    cv2.warpAffine(image[y0:y1, x0:x1], matrix, target.shape[1::-1], target, cv2.INTER_LINEAR, border)


def visible_boxes(tile: Tile, size_wh: tuple[int, int], min_area_ratio: float) -> np.ndarray:
    """Rows of `xyxy`, label and ignore flag for the boxes of which enough is seen in the sample."""
    rows = np.array(
        [[*box["bbox"], box["bbox_label"], box["ignore_flag"]] for box in tile.record["instances"]], np.float64
    ).reshape(-1, 6)
    return _visible(rows, np.array(tile.window), tile.matrix, float(size_wh[0]), float(size_wh[1]), min_area_ratio)


@compiled
def _visible(
    rows: np.ndarray, window: np.ndarray, matrix: np.ndarray, width: float, height: float, min_area_ratio: float
) -> np.ndarray:
    kept = 0
    for row in rows:
        whole, inside = _map_box(row[:4], matrix), _clip(row[:4], window[0], window[1], window[2], window[3])
        seen = _clip(_map_box(inside, matrix), 0.0, 0.0, width, height)
        short, long = min(seen[2] - seen[0], seen[3] - seen[1]), max(seen[2] - seen[0], seen[3] - seen[1])
        enough = short * long > min_area_ratio * (whole[2] - whole[0]) * (whole[3] - whole[1])
        if inside[2] > inside[0] and inside[3] > inside[1] and short > 2 and long < 20 * short and enough:
            for column in range(6):
                rows[kept, column] = seen[column] if column < 4 else row[column]
            kept += 1
    return rows[:kept]


def finish_colours(image: np.ndarray, hsv_gains: tuple[float, float, float]) -> np.ndarray:
    """The image with hue, saturation and value multiplied by random gains.

    The result is stored plane by plane, as `PackDetInputs` wants it, which then need not copy it.
    """
    gains = np.diag(1 + np.random.uniform(-1, 1, 3) * hsv_gains).astype(np.float32)
    planes = np.empty((3, *image.shape[:2]), np.uint8)
    for top in range(0, len(image), 64):  # in strips, which stay in the processor's cache
        strip = image[top : top + 64]
        if any(hsv_gains):
            hsv = cv2.transform(cv2.cvtColor(strip, cv2.COLOR_BGR2HSV), gains)
            strip = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
        cv2.split(strip, list(planes[:, top : top + 64]))
    return planes.transpose(1, 2, 0)
