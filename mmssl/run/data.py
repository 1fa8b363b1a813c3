"""A run's labelled images, cut into training folds and images that no stage trains on, and its pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from mmengine.config import Config

from mmssl.errors import MmsslError
from mmssl.evaluation.scoring import class_ious
from mmssl.io.known import KnownImages
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations, PoolImage
from mmssl.mmconfig.datasets import (
    annotation_file,
    configured_ious,
    head_classes,
    leaves,
    named_classes,
    read_split,
)
from mmssl.plan import Options, Stage
from mmssl.splits.folds import assign_folds
from mmssl.splits.groups import Grouping

DEFAULT_HOLDOUT_SHARE = 0.1


@dataclass
class RunData:
    """`holdout` is None under `holdout='fold'`. `in_use` knows every labelled image, to keep it from the pool."""

    labeled: Annotations
    folds: np.ndarray
    holdout: Annotations | None
    holdout_source: str
    test: Annotations | None
    ious: dict[str, float]
    grouping: Grouping
    in_use: KnownImages
    notes: list[str] = field(default_factory=list)

    def training_images(self, stage: Stage, options: Options) -> Annotations:
        return subset(self.labeled, self.folds != options.left_out_fold(stage))

    def scoring_images(self, stage: Stage, options: Options) -> Annotations:
        return self.holdout or subset(self.labeled, self.folds == options.left_out_fold(stage))

    def reserved_groups(self) -> set[str]:
        return _groups(self.grouping, self.holdout, self.test)


def subset(annotations: Annotations, mask: np.ndarray | list[bool]) -> Annotations:
    return replace(annotations, images=[image for image, kept in zip(annotations.images, mask) if kept])


def load_data(cfg: Config, options: Options) -> RunData:
    """Read and check all labelled data. Every fault is raised here, at once, before any training."""
    notes: list[str] = []
    splits = _read_splits(cfg, options, notes)
    labeled, holdout, test = splits["train"], splits.get("val"), splits.get("test")
    grouping = Grouping(options.group_field, options.group_pattern)
    grouping.check(labeled.images)
    in_use = KnownImages(image.path for split in splits.values() for image in split.images)

    if holdout and _all_within(labeled, holdout):
        notes.append("val_dataloader holds every training image, so a hold-out is cut from them instead.")
        holdout = None
    if test and (not test.box_counts().any() or _all_within(labeled, test) or (holdout and _all_within(test, holdout))):
        test = None
    if test and holdout and (shared := sum(_within(test, holdout))):
        notes.append(f"{shared} test images also lie in the hold-out, and are left out of the final score.")
        test = subset(test, np.logical_not(_within(test, holdout)))
    source = "val_dataloader" if holdout else "each stage's own fold"
    labeled = _keep_apart(labeled, test, "test set", grouping, notes)
    if holdout is None and options.holdout != "fold":
        share = options.holdout or DEFAULT_HOLDOUT_SHARE
        cut = assign_folds(labeled, grouping.of(labeled.images), [1 - share, share]) == 1
        labeled, holdout, source = subset(labeled, ~cut), subset(labeled, cut), f"{share:.0%} of the labelled images"
    labeled = _keep_apart(labeled, holdout, "hold-out", grouping, notes)

    for what, part, result in (("labelled set", labeled, "is not learnt"), ("hold-out", holdout, "has no AP")):
        if part and not part.box_counts().any():
            raise MmsslError(f"The {what} has no box of the classes {', '.join(labeled.classes)}.")
        for label in np.flatnonzero(part.box_counts() == 0) if part else ():
            notes.append(f"Class {labeled.classes[label]!r} has no box in the {what}, so it {result}.")
    folds = assign_folds(labeled, grouping.of(labeled.images), [1 / options.num_folds] * options.num_folds)
    ious = dict(zip(labeled.classes, class_ious(configured_ious(cfg), labeled.classes).tolist()))
    return RunData(labeled, folds, holdout, source, test, ious, grouping, in_use, notes)


def _read_splits(cfg: Config, options: Options, notes: list[str]) -> dict[str, Annotations]:
    def files(split: str) -> list[str]:
        loader = cfg.get(f"{split}_dataloader")
        return [annotation_file(leaf) for leaf in leaves(loader["dataset"])] if loader else []

    wanted = ["train", *["val"] * (options.holdout is None and bool(files("val")))]
    # Configs often inherit a test set that their user does not have.
    if missing := [file for file in files("test") if not Path(file).exists()]:
        notes.append(f"There is no test set at {missing[0]}.")
    elif files("test") and (files("test") != files("val") or not files("test")[0].endswith(".json")):
        wanted.append("test")

    splits, faults, classes = {}, [], named_classes(cfg)
    for split in wanted:
        try:
            if split == "test" and not _has_boxes(cfg, classes):
                continue
            splits[split] = read_split(cfg, split, classes)
        except MmsslError as error:
            faults.append(str(error))
            continue
        classes = splits[split].classes
        notes += [f"In the {split} data: {count} {repair}." for repair, count in splits[split].repairs.items()]
    if faults:
        raise MmsslError("\n".join(dict.fromkeys(faults)))
    if head_classes(cfg) not in (None, len(splits["train"].classes)):
        raise MmsslError(
            f"The model has num_classes={head_classes(cfg)}, but the data has {len(splits['train'].classes)} classes: "
            f"{', '.join(splits['train'].classes)}."
        )
    return splits


def _has_boxes(cfg: Config, classes: tuple[str, ...] | None) -> bool:
    """Spares decoding a test set that has no labels to score with."""
    return bool(read_split(cfg, "test", classes, check_images=False).box_counts().any())


def _within(images: Annotations, others: Annotations) -> list[bool]:
    known = KnownImages(image.path for image in others.images)
    return [image.path in known for image in images.images]


def _all_within(images: Annotations, others: Annotations) -> bool:
    return len(others.images) >= len(images.images) and all(_within(images, others))


def _groups(grouping: Grouping, *parts: Annotations | None) -> set[str]:
    return {name for part in parts if part for image in part.images if (name := grouping(image)) is not None}


def _keep_apart(
    labeled: Annotations, reserved: Annotations | None, what: str, grouping: Grouping, notes: list[str]
) -> Annotations:
    if reserved is None:
        return labeled
    groups = _groups(grouping, reserved)
    leaks = np.logical_or(_within(labeled, reserved), [grouping(image) in groups for image in labeled.images])
    if leaks.all():
        raise MmsslError(
            f"Every labelled image lies in the {what} or shares a group with it. Give it whole groups of its own, "
            "or set holdout=0.1 to have one cut."
        )
    if leaks.any():
        notes.append(
            f"{leaks.sum()} labelled images lie in the {what} or share a group with it, and are not trained on."
        )
    return subset(labeled, ~leaks)


def index_pool(options: Options, data: RunData, file: Path) -> tuple[PoolIndex, list[str]]:
    """List the pool without the images and groups that it must not hold, and say what was left out."""
    reserved, left_out = data.reserved_groups(), Counter[str]()

    def usable() -> Iterator[PoolImage]:
        left_out.clear()
        for image in iter_pool(options.unlabeled, options.image_dir):
            if image.path in data.in_use.paths:
                left_out["are labelled, hold-out or test images"] += 1
            elif data.grouping(image) in reserved:
                left_out["share a group with the hold-out or test set"] += 1
            else:
                yield image

    images = usable()
    if options.max_pool and (size := sum(1 for _ in usable())) > options.max_pool:
        chosen = np.zeros(size, bool)
        chosen[np.random.default_rng(0).choice(size, options.max_pool, replace=False)] = True
        images = (image for image, kept in zip(images, chosen) if kept)
    pool = PoolIndex.build(images, file, data.grouping)
    notes = [f"{count} pool images {reason}, and are left out." for reason, count in left_out.items()]
    require_images(pool, f"The pool {options.unlabeled}", notes)
    return pool, notes


def require_images(pool: PoolIndex, what: str, notes: list[str] | None = None) -> None:
    """Catch an empty pool or a wrong image folder now, and not after the teachers have trained."""
    if not len(pool):
        raise MmsslError(" ".join([f"{what} has no usable image.", *(notes or [])]))
    shards = pool.shards
    tried = [image.path for shard in shards[:: max(1, len(shards) // 8)] for image in pool.read(shard).values()]
    if not any(Path(path).is_file() for path in tried):
        raise MmsslError(
            f"{what} lists images that do not exist, such as {tried[0]}. Name their folder with image_dir."
        )
