"""Finding the data and classes in a user's config, and putting our readers in their place."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS, TRANSFORMS, Registry

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.errors import MmsslError
from mmssl.evaluation.scoring import Ious
from mmssl.io import limits
from mmssl.io.annotations import Check, is_voc_set, is_yolo_file, merge_annotations, read_annotations
from mmssl.io.files import read_text
from mmssl.io.images import stored_size
from mmssl.io.pool import iter_pool
from mmssl.io.records import Annotations
from mmssl.io.yolo import has_split
from mmssl.mmconfig.model import head_classes
from mmssl.mmconfig.own_class import bare_leaf, read_with_own_class
from mmssl.mmconfig.pipelines import keep_meta, leaves, loads_upright

SPLITS = ("train", "val", "test")
_READING = ("load_data_list", "parse_data_info", "filter_data", "get_data_info")
_STOCK = ("mmengine", "mmdet", "mmyolo", "mmssl")


def split_leaves(cfg: Config, split: str) -> list[dict]:
    loader = cfg.get(f"{split}_dataloader")
    return leaves(loader["dataset"]) if loader else []


def _all_leaves(cfg: Config) -> list[dict]:
    return [leaf for split in SPLITS for leaf in split_leaves(cfg, split)]


def _find_class(registry: Registry, part: dict) -> Any:
    if not isinstance(name := part.get("type"), str):
        return name
    with registry.switch_scope_and_registry(part.get("_scope_")) as scoped:
        return scoped.get(name) or ("." not in name and registry.get(f"mmdet.{name}")) or None


def _dataset_class(leaf: dict) -> Any:
    if (kind := _find_class(DATASETS, leaf)) is None:
        raise MmsslError(f"The config names an unknown type of data set: {leaf.get('type')}.")
    return kind


def _derives_from(kind: Any, *names: str) -> bool:
    return any(base.__name__ in names for base in getattr(kind, "__mro__", ()))


def named_classes(cfg: Config) -> tuple[str, ...] | None:
    """The classes that the config names, or those built into its data set's type if the head fits them."""
    found = _all_leaves(cfg)
    for leaf in found:
        classes = (leaf.get("metainfo") or {}).get("classes")
        if isinstance(classes, str) and os.path.isfile(classes):
            return tuple(filter(None, map(str.strip, read_text(classes, limits.MAX_TEXT_BYTES).splitlines())))
        if classes:
            return (classes,) if isinstance(classes, str) else tuple(classes)
    built_in = getattr(_dataset_class(found[0]), "METAINFO", {}).get("classes") or () if found else ()
    fits = len(built_in) == head_classes(cfg) and not is_yolo_file(annotation_file(found[0])) if built_in else False
    return tuple(built_in) if fits else None


def annotation_file(leaf: dict) -> str:
    return os.path.join(leaf.get("data_root") or "", leaf.get("ann_file") or "")


def has_data(cfg: Config, split: str) -> bool:
    """Configs often inherit a set that their user does not have, and a YOLO file need not have every split."""

    def exists(leaf: dict) -> bool:
        file = annotation_file(leaf)
        return os.path.exists(file) and (not is_yolo_file(file) or has_split(file, leaf.get("split", split)))

    return bool(found := split_leaves(cfg, split)) and all(map(exists, found))


def _loads_outlines(dataset: Any) -> bool:
    return any(step.get("with_mask") for step in dicts_in(dataset))


def is_ours_to_read(leaf: dict) -> bool:
    """Whether this is a YOLO file, or has a class that reads as `CocoDataset` does. `VOCDataset` reads for itself."""
    if is_yolo_file(annotation_file(leaf)) or type_name(leaf) == "PseudoLabelDataset":
        return True
    kind, plain = _dataset_class(leaf), DATASETS.get("mmdet.CocoDataset")
    return all(getattr(kind, name, None) is getattr(plain, name) for name in _READING) and not _loads_outlines(leaf)


def _samples_its_own_way(leaf: dict) -> bool:
    methods = [getattr(_dataset_class(leaf), name, None) for name in ("prepare_data", "__getitem__")]
    return any(method and method.__module__.partition(".")[0] not in _STOCK for method in methods)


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


def named_files(node: Any, root: str = "") -> Iterator[str]:
    """Every existing file that a part of a config names."""
    if isinstance(node, dict):
        root = node["data_root"] if isinstance(node.get("data_root"), str) else root
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from named_files(child, root)
    elif isinstance(node, str | os.PathLike):
        yield from filter(os.path.isfile, {os.path.expanduser(node), os.path.join(root, node)})


def read_split(cfg: Config, split: str, classes: Sequence[str] | None, check_images: bool = True) -> Annotations:
    """All images of the `train`, `val` or `test` loader. The faults of all its files are raised together.

    Where the loader has several data sets, each image's extra `parts` lists those that hold it.
    """
    parts, faults = [], []
    for leaf in split_leaves(cfg, split):
        file = annotation_file(leaf)
        check: Check = check_images and (loads_upright(leaf.get("pipeline") or []) or stored_size)
        try:
            if is_ours_to_read(leaf):
                part = read_annotations(file, _image_folder(leaf), classes, leaf.get("split", split), check)
            else:
                part = read_with_own_class(leaf, file, check)
        except MmsslError as error:
            faults.append(str(error))
            continue
        if (indices := leaf.get("indices")) is not None:
            part.images = part.images[:indices] if isinstance(indices, int) else [part.images[i] for i in indices]
        classes = classes or part.classes
        parts.append(part)
    if faults:
        raise MmsslError("\n".join(faults))
    merged = merge_annotations(parts)
    if len(parts) > 1:
        held = [{image.path for image in part.images} for part in parts]
        for image in merged.images:
            image.extras["parts"] = [number for number, paths in enumerate(held) if image.path in paths]
    return merged


def our_leaf(leaf: dict, ann_file: str, classes: Sequence[str]) -> ConfigDict:
    """A `PseudoLabelDataset` over a file of absolute paths, with the pipeline and filters of `leaf`."""
    kept = {key: leaf[key] for key in ("pipeline", "filter_cfg", "batch_shapes_cfg", "test_mode") if key in leaf}
    # MMYOLO's mosaics and ours need the data set in each sample, where MMDetection's would deep-copy it.
    injects = _derives_from(_dataset_class(leaf), "BatchShapePolicyDataset", "PseudoLabelDataset") or any(
        _derives_from(_find_class(TRANSFORMS, step), "BaseMixImageTransform", "TiledSample")
        for step in leaf.get("pipeline") or ()
        if isinstance(step, dict)
    )
    return ConfigDict(
        type="mmssl.PseudoLabelDataset",
        ann_file=ann_file,
        metainfo=dict(classes=tuple(classes)),
        inject_dataset=leaf.get("inject_dataset", injects),
        **copy.deepcopy(kept),
    )


def habits(leaf: dict) -> dict[str, Any]:
    """The further settings under which a `PseudoLabelDataset` hands out what `leaf` would."""
    settings = {key: leaf[key] for key in ("return_classes", "caption_prompt") if leaf.get(key)}
    if _loads_outlines(leaf):
        settings["with_outlines"] = True
    if _samples_its_own_way(leaf):
        settings["sampled_by"] = copy.deepcopy(bare_leaf(leaf))
    return settings


def configured_ious(cfg: Config) -> Ious:
    evaluators = dicts_in([cfg.get("val_evaluator"), cfg.get("test_evaluator")])
    return next((evaluator["ious"] for evaluator in evaluators if "ious" in evaluator), None)


def is_coco_metric(evaluator: dict) -> bool:
    return type_name(evaluator) in ("CocoMetric", "PerClassIoUMetric")


def use_our_readers(cfg: Config) -> None:
    """Have an ordinary run read and score COCO, YOLO and VOC files as self-training does."""
    classes = named_classes(cfg)
    for split in SPLITS:
        found = split_leaves(cfg, split)
        if not found or not all(map(is_ours_to_read, found)) or any(map(_samples_its_own_way, found)):
            continue
        for leaf in found:
            ours = our_leaf(leaf, leaf["ann_file"], classes or ())
            leaf.update(habits(leaf), type=ours.type, inject_dataset=ours.inject_dataset)
            leaf["split"] = leaf.get("split", split)
            leaf["metainfo"] = {**(leaf.get("metainfo") or {}), **(ours.metainfo if classes else {})}
            leaf.pop("backend_args", None)
        for evaluator in filter(is_coco_metric, dicts_in(cfg.get(f"{split}_evaluator"))):
            # An inherited evaluator often still names its base's file.
            file = annotation_file(found[0])
            single = len(found) == 1 and (file.lower().endswith(".json") or is_yolo_file(file) or is_voc_set(file))
            evaluator.update(type="mmssl.PerClassIoUMetric", ann_file=file if single else None, split=found[0]["split"])
            for leaf in found:
                keep_meta(leaf["pipeline"], "img_id", *["instances"] * (not single))
