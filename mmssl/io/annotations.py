"""Labelled data of every format is checked and mended here, in one way."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.boxes import look_normalised, rows_by_image, too_many_boxes, xywh_to_xyxy
from mmssl.io.classes import Category, choose_categories, name_key
from mmssl.io.coco import read_coco, write_coco
from mmssl.io.draft import Draft, DraftImage
from mmssl.io.files import listing, raise_faults
from mmssl.io.ids import UniqueIds, normal_id
from mmssl.io.records import Annotations, LabeledImage

__all__ = ["merge_annotations", "read_annotations", "write_coco"]

Check = bool | Callable[[str], tuple[int, int]]
_ROUNDING = 0.01  # pixels by which a box may leave its image without being counted as clipped


def is_yolo_file(file: str | Path) -> bool:
    return Path(file).suffix.lower() in (".yaml", ".yml", ".data")


def is_voc_set(file: str | Path) -> bool:
    return os.path.isdir(file) or Path(file).suffix.lower() in (".txt", ".xml")


def read_annotations(
    file: str | Path,
    image_dir: str | Path | None = None,
    classes: Sequence[str] | None = None,
    split: str = "train",
    check_images: Check = False,
) -> Annotations:
    """Read a COCO file, a Pascal VOC set, or one `split` of a YOLO file. Its faults are raised in one error.

    Names are resolved against `image_dir`, by default the file's folder. The result has `classes` in their order,
    or without them the file's categories in id order. Boxes are float64, clipped to their image, and never empty.

    `check_images` decodes every image and compares it with its record. Otherwise only images without a stated size
    are opened; one that is absent then has a width and height of 0, since scoring needs neither. It may also be a
    function that gives an image's width and height as the user's pipeline loads it.
    """
    path, classes = Path(file), [classes] if isinstance(classes, str) else classes
    if is_yolo_file(path):
        from mmssl.io.yolo import read_yolo  # on demand, to keep the commands' start short

        draft = read_yolo(path, image_dir, split)
    elif is_voc_set(file):
        from mmssl.io.voc import read_voc

        draft = read_voc(path, image_dir, classes)
    else:
        draft = read_coco(path, image_dir)
    return mend_draft(path, draft, classes, check_images)


def mend_draft(path: str | Path, draft: Draft, classes: Sequence[str] | None, check_images: Check) -> Annotations:
    """What `read_annotations` does with any reader's draft. `path` names it in errors."""
    used = {box.category for box in draft.boxes}
    chosen = choose_categories(draft.categories, used, classes, draft.faults)
    _measure_images(draft, check_images)
    images = _attach_boxes(draft, chosen)
    raise_faults(path, draft.faults)
    names, ids = tuple(category.name for category in chosen), tuple(category.id for category in chosen)
    return Annotations(names, ids, images, dict(+draft.repairs))


def merge_annotations(parts: Sequence[Annotations]) -> Annotations:
    """All images of `parts`, which must have the same classes, under the first part's category ids.

    An image whose id is taken gets a new number. An image file that is listed twice is kept once.
    """
    first = parts[0]
    images: list[LabeledImage] = []
    repairs: Counter[str] = Counter()
    ids, paths = UniqueIds(), set()
    for part in parts:
        if list(map(name_key, part.classes)) != list(map(name_key, first.classes)):
            raise MmsslError(
                f"Labelled files with the classes {listing(first.classes)} and {listing(part.classes)} cannot be "
                "merged. Name the classes in the config."
            )
        repairs.update(part.repairs)
        for image in part.images:
            if image.path and image.path in paths:
                repairs["images listed twice kept once"] += 1
            else:
                paths.add(image.path)
                images.append(replace(image, id=ids.take(image.id)))
    return Annotations(first.classes, first.category_ids, images, dict(repairs))


def _measure_images(draft: Draft, check: Check) -> None:
    """Fill in the sizes that the file does not state. With `check`, also decode and compare every image."""
    wanted = [image for image in draft.images if check or (image.size is None and image.path)]
    if not wanted:
        return
    from mmssl.io.images import UnreadableImage, image_size, read_image  # on demand, since OpenCV is slow to import

    def measure(image: DraftImage) -> str | None:
        if not image.path:
            return f"image {image.id!r} has no usable 'file_name'."
        try:
            size = image_size(image.path)
            if check:
                read_image(image.path, reduce=8)
            if callable(check):
                size = check(image.path)
        except UnreadableImage as error:
            return f"image {image.id!r}: {error}" if check or draft.normalised else None
        stated, image.size = image.size or size, size
        if stated == size:
            return None
        turned = " once its EXIF orientation is applied" if stated == size[::-1] and check is True else ""
        return (
            f"image {image.id!r} is recorded as {stated[0]}x{stated[1]}, but {image.path} is {size[0]}x{size[1]}"
            f"{turned}. Give the size and the boxes of the upright image as it is on disk."
        )

    with ThreadPoolExecutor() as threads:
        draft.faults += filter(None, threads.map(measure, wanted))


def _attach_boxes(draft: Draft, chosen: Sequence[Category]) -> list[LabeledImage]:
    label_of = {normal_id(category.id): label for label, category in enumerate(chosen)}
    owners = np.array([box.image for box in draft.boxes], np.int64)
    labels = np.array([label_of.get(box.category, -1) for box in draft.boxes], np.int64)
    ignore = np.array([box.ignore for box in draft.boxes], bool)
    scores = np.array([box.score for box in draft.boxes], np.float64)
    chances = np.array([box.chance for box in draft.boxes], np.float64)
    boxes, kept = _mend_boxes(draft, owners, labels >= 0)
    scored, soft = np.isfinite(scores), np.isfinite(chances)
    has_scores, has_chances = scored.any(), soft.any()

    images = []
    for image, rows in zip(draft.images, rows_by_image(owners, len(draft.images))):
        draft.faults += too_many_boxes(image.id, len(rows))
        if "instances" in image.extras:
            image.extras["instances"] = list(compress(image.extras["instances"], kept[rows]))
        rows = rows[kept[rows]]
        width, height = image.size or (0, 0)
        images.append(
            LabeledImage(
                *(image.id, image.path, image.file_name, width, height),
                *(boxes[rows], labels[rows], ignore[rows]),
                scores=scores[rows] if has_scores and scored[rows].all() else None,
                fields=image.fields,
                extras=image.extras,
                chances=chances[rows] if has_chances and soft[rows].all() else None,
            )
        )
    return images


def _mend_boxes(draft: Draft, owners: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every box as clipped `xyxy` pixels, and which of the `wanted` ones are left with an area."""
    xywh = np.array([box.xywh for box in draft.boxes], np.float64).reshape(-1, 4)
    stated = xywh_to_xyxy(np.where(np.isfinite(xywh).all(axis=1, keepdims=True), xywh, 0))
    sizes = np.array([image.size or (np.nan, np.nan) for image in draft.images], np.float64).reshape(-1, 2)
    corners = np.tile(sizes, 2)[owners]
    if draft.normalised:
        stated *= corners
    elif look_normalised(stated):
        draft.faults.append(
            "every box lies within 0 to 1, so the boxes are normalised. COCO's 'bbox' and VOC's <bndbox> are in "
            "pixels: multiply them by the image's size."
        )
    boxes = np.fmin(np.maximum(stated, 0), corners)  # fmin passes over the NaN of an unknown size
    kept = wanted & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    clipped = kept & (np.abs(boxes - stated) > _ROUNDING).any(axis=1)
    draft.repairs["boxes of classes that the config leaves out dropped"] = int((~wanted).sum())
    draft.repairs["boxes without area in their image dropped"] = int((wanted & ~kept).sum())
    draft.repairs["boxes clipped to their image"] = int(clipped.sum())
    return boxes, kept
