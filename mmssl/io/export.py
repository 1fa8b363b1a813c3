"""Labelled images as a folder that other programs take as it is: images and boxes, in COCO, YOLO or VOC form."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml

from mmssl.io.coco import write_coco
from mmssl.io.ids import normal_id
from mmssl.io.images import encode_jpeg, has_orientation, read_image
from mmssl.io.owned_folder import folder_write
from mmssl.io.pool import NO_POOL_MARK
from mmssl.io.records import Annotations, Id, LabeledImage
from mmssl.io.voc import CORNERS

_JPEG_SUFFIXES = (".jpeg", ".jpe", ".jfif")


def write_set(folder: Path, labels: Annotations, format: str, upright: bool = True, queue: bool = False) -> None:
    """Ignored boxes are left out, since most trainers would learn from them.

    Args:
        upright: Whether the boxes refer to the images with their EXIF orientation applied.
        queue: Whether this is a run's review queue. Each file's name then begins with its position, so that tools
            which sort by name keep the order, and a pool around the folder passes over it.
    """
    image_folder, write = FORMATS[format]
    with folder_write(folder, (image.path for image in labels.images)) as draft:
        (draft / image_folder).mkdir(parents=True)
        images = [
            _certain(image, _copy(Path(image.path), draft / image_folder, stem, upright))
            for image, stem in zip(labels.images, _stems(labels.images, queue))
        ]
        write(draft, replace(labels, images=images))
        if queue:
            (draft / NO_POOL_MARK).touch()


def _stems(images: list[LabeledImage], ranked: bool) -> Iterator[str]:
    """Names that differ in more than case, and that lists of names can hold."""
    numbers: dict[str, Iterator[int]] = {}
    for rank, image in enumerate(images, 1):
        prefix = f"{rank:0{len(str(len(images)))}}_" * ranked
        stem = name = prefix + re.sub(r"[^\w-]", "_", Path(image.path).stem)
        while name.casefold() in numbers:
            name = f"{stem}_{next(numbers[stem.casefold()])}"
        numbers[name.casefold()] = count(2)
        yield name


def _copy(source: Path, folder: Path, stem: str, upright: bool) -> str:
    """Programs differ on EXIF orientation, so an image that has one is written as its boxes see it."""
    turned, suffix = has_orientation(source), source.suffix.lower()
    target = folder / (stem + (".jpg" if turned or suffix in _JPEG_SUFFIXES else suffix))
    if turned:
        target.write_bytes(encode_jpeg(read_image(source, upright=upright)))
    else:
        shutil.copyfile(source, target)
    return target.name


def _certain(image: LabeledImage, name: str) -> LabeledImage:
    kept = ~image.ignore
    return replace(
        image,
        file_name=name,
        boxes=image.boxes[kept].astype(np.float64).clip(0, [image.width, image.height] * 2),
        labels=image.labels[kept],
        ignore=image.ignore[kept],
        scores=None if image.scores is None else image.scores[kept],
        chances=None,
        fields=image.fields | {"original_file_name": image.file_name},
    )


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def _from_one(ids: list[Id]) -> list[Id]:
    """The user's ids if all are positive numbers. Importers refuse names, and lose the category 0."""
    numbers = list(map(normal_id, ids))
    return numbers if all(isinstance(id_, int) and id_ > 0 for id_ in numbers) else [*range(1, len(ids) + 1)]


def _write_coco(folder: Path, labels: Annotations) -> None:
    ids = _from_one([image.id for image in labels.images])
    images = [replace(image, id=id_) for image, id_ in zip(labels.images, ids)]
    numbered = Annotations(labels.classes, tuple(_from_one(list(labels.category_ids))), images)
    write_coco(folder / "annotations/instances_train.json", numbered, box_fields={"segmentation": []})


def _write_yolo(folder: Path, labels: Annotations) -> None:
    for image in labels.images:
        starts, ends = np.hsplit(image.boxes / ([image.width, image.height] * 2), 2)
        rows = zip(image.labels, np.hstack([(starts + ends) / 2, ends - starts]))
        text = "".join(f"{label} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n" for label, (x, y, width, height) in rows)
        _write_text(folder / "labels/train" / f"{Path(image.file_name).stem}.txt", text)
    # Trainers refuse a file without `val`.
    settings = dict(train="images/train", val="images/train", nc=len(labels.classes), names=list(labels.classes))
    _write_text(folder / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


def _write_voc(folder: Path, labels: Annotations) -> None:
    stems = [Path(image.file_name).stem for image in labels.images]
    for image, stem in zip(labels.images, stems):
        record = _element("annotation", folder="JPEGImages", filename=image.file_name)
        record.append(_element("size", width=image.width, height=image.height, depth=3))
        # Many readers take only whole numbers, and no box may vanish by that.
        starts = np.minimum(image.boxes[:, :2].round(), [image.width - 1, image.height - 1])
        boxes = np.hstack([starts, np.maximum(image.boxes[:, 2:].round(), starts + 1)]).astype(int)
        for label, box in zip(image.labels, boxes):
            found = _element("object", name=labels.classes[label], pose="Unspecified", truncated=0, difficult=0)
            found.append(_element("bndbox", **dict(zip(CORNERS, box))))
            record.append(found)
        ElementTree.indent(record)
        _write_text(folder / "Annotations" / f"{stem}.xml", ElementTree.tostring(record, "unicode") + "\n")
    _write_text(folder / "ImageSets/Main/train.txt", "".join(f"{stem}\n" for stem in stems))
    _write_text(folder / "labelmap.txt", "".join(f"{name}:::\n" for name in ("background", *labels.classes)))


def _element(tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element


# Where each format has its images, and what writes the rest.
FORMATS = {
    "coco": ("images/train", _write_coco),
    "yolo": ("images/train", _write_yolo),
    "voc": ("JPEGImages", _write_voc),
}
