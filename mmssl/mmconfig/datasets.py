"""Finding the data, classes and test pipeline in a user's config, and putting our readers in their place."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.errors import MmsslError
from mmssl.evaluation.scoring import Ious
from mmssl.io.annotations import is_yolo_file, merge_annotations, read_annotations
from mmssl.io.pool import iter_pool
from mmssl.io.records import Annotations, LabeledImage

_COCO_TYPES = ("CocoDataset", "YOLOv5CocoDataset", "PseudoLabelDataset")


def leaves(dataset: dict) -> list[dict]:
    """The data sets inside any nest of wrappers."""
    inner = dataset.get("datasets") or ([dataset["dataset"]] if "dataset" in dataset else [])
    return [leaf for part in inner for leaf in leaves(part)] if inner else [dataset]


def _all_leaves(cfg: Config) -> list[dict]:
    loaders = [cfg.get(f"{split}_dataloader") for split in ("train", "val", "test")]
    return [leaf for loader in loaders if loader for leaf in leaves(loader["dataset"])]


def head_classes(cfg: Config) -> int | None:
    """How many classes the model predicts. A proposal head's single class does not count."""
    return max((part["num_classes"] for part in dicts_in(cfg.model) if "num_classes" in part), default=None)


def named_classes(cfg: Config) -> tuple[str, ...] | None:
    """The classes that the config names, or those built into its data set's type if the head fits them."""
    found = _all_leaves(cfg)
    for leaf in found:
        if classes := (leaf.get("metainfo") or {}).get("classes"):
            return (classes,) if isinstance(classes, str) else tuple(classes)
    built_in = getattr(DATASETS.get(found[0]["type"]), "METAINFO", {}).get("classes", ()) if found else ()
    return tuple(built_in) if len(built_in) == head_classes(cfg) else None


def annotation_file(leaf: dict) -> str:
    return os.path.join(leaf.get("data_root") or "", leaf.get("ann_file") or "")


def _is_ours_to_read(leaf: dict) -> bool:
    return is_yolo_file(annotation_file(leaf)) or type_name(leaf) in _COCO_TYPES


def _image_folder(leaf: dict) -> str | None:
    prefix = (leaf.get("data_prefix") or {}).get("img")
    if prefix is None or is_yolo_file(annotation_file(leaf)):
        return None
    return os.path.join(leaf.get("data_root") or "", prefix) or "."


def find_image_dir(cfg: Config, source: Any) -> str | None:
    """Where the images of a COCO file or list lie, if not beside it: in the one folder of the config that has them."""

    def holds(folder: str | None) -> bool:
        return all(os.path.isfile(image.path) for image in islice(iter_pool(source, folder), 1))

    if holds(None):
        return None
    folders = {_image_folder(leaf) for leaf in _all_leaves(cfg)} | {(cfg.get("train_cfg") or {}).get("image_dir")}
    found = {os.path.abspath(folder) for folder in folders if folder and holds(folder)}
    return found.pop() if len(found) == 1 else None


def read_split(cfg: Config, split: str, classes: Sequence[str] | None, check_images: bool = True) -> Annotations:
    """All images of the `train`, `val` or `test` loader. The faults of all its files are raised together."""
    parts, faults = [], []
    for leaf in leaves(cfg[f"{split}_dataloader"]["dataset"]):
        try:
            if _is_ours_to_read(leaf):
                part = read_annotations(
                    annotation_file(leaf), _image_folder(leaf), classes, leaf.get("split", split), check_images
                )
            else:
                part = _read_with_its_own_class(leaf)
        except MmsslError as error:
            faults.append(str(error))
            continue
        if (indices := leaf.get("indices")) is not None:
            part.images = part.images[:indices] if isinstance(indices, int) else [part.images[i] for i in indices]
        classes = classes or part.classes
        parts.append(part)
    if faults:
        raise MmsslError("\n".join(faults))
    return merge_annotations(parts)


def _read_with_its_own_class(leaf: dict) -> Annotations:
    """For formats that we have no reader for, such as VOC."""
    dataset = DATASETS.build({**leaf, "pipeline": [], "test_mode": True, "indices": None})
    images = []
    for record in map(dataset.get_data_info, range(len(dataset))):
        boxes = record.get("instances", [])
        images.append(
            LabeledImage(
                record["img_id"],
                os.path.abspath(record["img_path"]),
                os.path.basename(record["img_path"]),
                record["width"],
                record["height"],
                np.array([box["bbox"] for box in boxes], np.float64).reshape(-1, 4),
                np.array([box["bbox_label"] for box in boxes], np.int64),
                np.array([box.get("ignore_flag", 0) for box in boxes], bool),
            )
        )
    classes = tuple(dataset.metainfo["classes"])
    return Annotations(classes, tuple(range(1, len(classes) + 1)), images)


def our_leaf(leaf: dict, ann_file: str, classes: Sequence[str]) -> ConfigDict:
    """A `PseudoLabelDataset` over a file of absolute paths, that otherwise acts like `leaf`."""
    kept = {key: leaf[key] for key in ("pipeline", "filter_cfg", "batch_shapes_cfg", "test_mode") if key in leaf}
    return ConfigDict(
        type="mmssl.PseudoLabelDataset",
        ann_file=ann_file,
        metainfo=dict(classes=tuple(classes)),
        # MMYOLO's mosaics need the data set in each sample, where MMDetection's would deep-copy it.
        inject_dataset=leaf.get("inject_dataset", type_name(leaf).startswith(("YOLO", "PseudoLabel"))),
        **copy.deepcopy(kept),
    )


def inference_loader(cfg: Config) -> ConfigDict:
    loader = cfg.get("val_dataloader") or cfg.get("test_dataloader")
    if not loader:
        raise MmsslError("The config needs a val_dataloader or a test_dataloader, for its pipeline.")
    return loader


def configured_ious(cfg: Config) -> Ious:
    evaluators = dicts_in([cfg.get("val_evaluator"), cfg.get("test_evaluator")])
    return next((evaluator["ious"] for evaluator in evaluators if "ious" in evaluator), None)


def use_our_readers(cfg: Config) -> None:
    """Have an ordinary run read and score COCO and YOLO files as self-training does."""
    classes = named_classes(cfg)
    for split in ("train", "val", "test"):
        found = leaves(loader["dataset"]) if (loader := cfg.get(f"{split}_dataloader")) else []
        if not found or not all(map(_is_ours_to_read, found)):
            continue
        for leaf in found:
            ours = our_leaf(leaf, leaf["ann_file"], classes or ())
            leaf.update(type=ours.type, inject_dataset=ours.inject_dataset, split=leaf.get("split", split))
            leaf["metainfo"] = {**(leaf.get("metainfo") or {}), **(ours.metainfo if classes else {})}
            for key in ("backend_args", "return_classes"):
                leaf.pop(key, None)
        for evaluator in dicts_in(cfg.get(f"{split}_evaluator")):
            if type_name(evaluator) in ("CocoMetric", "PerClassIoUMetric"):
                # An inherited evaluator often still names its base's file.
                file = annotation_file(found[0])
                single = len(found) == 1 and file.lower().endswith(".json")
                evaluator.update(type="mmssl.PerClassIoUMetric", ann_file=file if single else None)
                for leaf in found:
                    keep_meta(leaf["pipeline"], "img_id", *["instances"] * (not single))


def keep_meta(pipeline: list[dict], *keys: str) -> None:
    """Make the pipeline's packing step carry these keys too."""
    usual = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
    for step in pipeline:
        if type_name(step) == "PackDetInputs":
            step["meta_keys"] = tuple(dict.fromkeys([*step.get("meta_keys", usual), *keys]))
