"""Data sets that only their own class can read, such as VOC's, or a subclass that parses records in its own way."""

from __future__ import annotations

import os
import traceback
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from mmengine.registry import DATASETS

from mmssl.errors import MmsslError
from mmssl.io.annotations import Check, mend_draft
from mmssl.io.draft import Draft, DraftImage
from mmssl.io.ids import normal_id
from mmssl.io.pool import iter_pool
from mmssl.io.records import Annotations, LabeledImage

_IMAGE_KEYS = ("img_id", "img_path", "width", "height", "instances", "sample_idx")
_BOX_KEYS = ("bbox", "bbox_label", "ignore_flag")


def bare_leaf(leaf: dict) -> dict:
    """Without what a stage's own data set sees to."""
    bare = {key: value for key, value in leaf.items() if key not in ("batch_shapes_cfg", "indices")}
    if bare.get("filter_cfg"):
        bare["filter_cfg"] = {**bare["filter_cfg"], "filter_empty_gt": False, "min_size": 0}
    return {**bare, "pipeline": []}


def read_with_own_class(leaf: dict, file: str, check_images: Check) -> Annotations:
    try:
        dataset = DATASETS.build(bare_leaf(leaf))
        records = list(map(dataset.get_data_info, range(len(dataset))))
    except Exception as error:  # it is the user's own program
        raise MmsslError(
            f"{leaf['type']} cannot read {_file_at_fault(error) or file}: {type(error).__name__}: {error}"
        ) from error
    listed = {}
    if file.lower().endswith(".json"):
        with suppress(MmsslError):  # only a COCO file has image fields
            listed = {normal_id(image.id): image for image in iter_pool(file)}
    images = []
    for number, record in enumerate(records, 1):
        boxes, path = record.get("instances", []), os.path.abspath(record["img_path"])
        own = listed.get(normal_id(image_id := record.get("img_id", number)))
        extras = _extras(record, _IMAGE_KEYS)
        if any(per_box := [_extras(box, _BOX_KEYS) for box in boxes]):
            extras["instances"] = per_box
        images.append(
            LabeledImage(
                *(image_id, path, own.file_name if own else os.path.basename(path), record["width"], record["height"]),
                np.array([box["bbox"] for box in boxes], np.float64).reshape(-1, 4),
                np.array([box["bbox_label"] for box in boxes], np.int64),
                np.array([box.get("ignore_flag", 0) for box in boxes], bool),
                fields={k: v for k, v in own.fields.items() if k not in ("width", "height")} if own else {},
                extras=extras,
            )
        )
    sized = [DraftImage(i.id, i.path, i.file_name, (round(i.width), round(i.height))) for i in images]
    mend_draft(file, Draft(images=sized), None, check_images)
    classes = tuple(dataset.metainfo["classes"])
    ids = {label: id_ for id_, label in getattr(dataset, "cat2label", {}).items() if id_ not in classes}
    return Annotations(classes, tuple(ids.get(label, label + 1) for label in range(len(classes))), images)


def _extras(record: dict, known: tuple[str, ...]) -> dict[str, Any]:
    """The other entries that a JSON file can hold."""
    extras = {}
    for key in [key for key in record if key not in known]:
        with suppress(AttributeError, TypeError):
            extras[key] = msgspec.to_builtins(record[key], enc_hook=lambda array: array.tolist())
    return extras


def _file_at_fault(error: BaseException) -> str | None:
    """Parsers rarely name their file, but the innermost call that holds a file's name does."""
    while error.__cause__:
        error = error.__cause__
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for value in frame.f_locals.values():
            if isinstance(value, str) and len(value) < 4096 and os.path.isfile(value):
                return value
    return None
