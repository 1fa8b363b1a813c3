"""Between COCO's x, y, width, height and our corners. Both work in float64, so that nothing is lost."""

import numpy as np
from numpy.typing import ArrayLike

from mmssl.io import limits


def xywh_to_xyxy(boxes: ArrayLike) -> np.ndarray:
    result = np.array(boxes, np.float64).reshape(-1, 4)
    result[:, 2:] += result[:, :2]
    return result


def xyxy_to_xywh(boxes: ArrayLike) -> np.ndarray:
    result = np.array(boxes, np.float64).reshape(-1, 4)
    result[:, 2:] -= result[:, :2]
    return result


def look_normalised(xyxy: np.ndarray) -> bool:
    """Whether a whole file's boxes are fractions of their images: all start within the first pixel and fit in one."""
    return bool((xyxy[:, 2] > xyxy[:, 0]).any() and xyxy.max() <= 2.002 and xyxy_to_xywh(xyxy).max() <= 1.001)


def rows_by_image(image_of_box: np.ndarray, image_count: int) -> list[np.ndarray]:
    """For each image, the rows of its boxes in their first order."""
    ends = np.cumsum(np.bincount(image_of_box, minlength=image_count))
    return np.split(np.argsort(image_of_box, kind="stable"), ends)[:-1]


def too_many_boxes(image_id: object, count: int) -> list[str]:
    """The fault of an image with `count` boxes, if that is one."""
    if count <= limits.MAX_BOXES_PER_IMAGE:
        return []
    return [f"image {image_id!r} has {count:,} boxes, over the limit of {limits.MAX_BOXES_PER_IMAGE:,}. Check its id."]
