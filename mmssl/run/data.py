"""A run's labelled images, cut into training folds and images that no stage trains on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from mmengine.config import Config

from mmssl.errors import MmsslError
from mmssl.evaluation.scoring import class_ious
from mmssl.io.annotations import is_yolo_file, merge_annotations
from mmssl.io.classes import name_key
from mmssl.io.files import listing
from mmssl.io.known import KnownImages
from mmssl.io.records import Annotations, LabeledImage
from mmssl.mmconfig.datasets import annotation_file, configured_ious, has_data, named_classes, read_split, split_leaves
from mmssl.mmconfig.model import head_classes
from mmssl.plan import FOLDS, RunOptions, Stage
from mmssl.splits.groups import Grouping
from mmssl.splits.stored import Cuts

DEFAULT_HOLDOUT_SHARE = 0.1
HANDFUL = 15  # images; a hold-out of no more is too noisy to calibrate labels or to choose models alone
FROM_LOADER, FROM_EARLIER = "val_dataloader", "the first cycle"


class Sets(NamedTuple):
    """What a run hands on to the one that continues it."""

    labeled: Annotations
    holdout: Annotations
    test: Annotations | None


@dataclass
class RunData:
    """`holdout` is None under `holdout='fold'`.

    `in_use` knows every labelled image, to keep it from the pool. `listed` has the paths of all that the
    train_dataloader lists, also of those that a run does not train on. With `spare_fold`, no teacher trains on fold 0.
    A hold-out that is a `handful` decides between models only where they are far apart.
    """

    labeled: Annotations
    folds: np.ndarray
    holdout: Annotations | None
    holdout_source: str
    test: Annotations | None
    ious: dict[str, float]
    grouping: Grouping
    in_use: KnownImages
    listed: list[str]
    cuts: Cuts
    spare_fold: bool = False
    handful: bool = False
    notes: list[str] = field(default_factory=list)

    def training_images(self, stage: Stage) -> Annotations:
        return self.labeled.subset(self.folds != stage.left_out)

    def scoring_images(self, stage: Stage) -> Annotations:
        return self.holdout or self.labeled.subset(self.folds == stage.left_out)

    def evidence(self, stage: Stage) -> Annotations | None:
        """The labelled images on which none of a round's teachers has trained."""
        if self.holdout and self.spare_fold and stage.number == 1:
            return merge_annotations([self.holdout, self.labeled.subset(self.folds == 0)])
        return self.holdout


def load_data(cfg: Config, options: RunOptions, cuts: Cuts, earlier: Sets | None = None) -> RunData:
    """Read and check all labelled data. Every fault is raised here, at once, before any training."""
    notes: list[str] = []
    if earlier and (classes := named_classes(cfg)):
        refuse_other_classes(classes, earlier.labeled.classes)
    splits = _read_splits(cfg, ["train"] if earlier else _wanted_splits(cfg, options, notes), notes, earlier)
    labeled, holdout, test = splits["train"], splits.get("val"), splits.get("test")
    parts = filter(None, [*splits.values(), *(earlier or ())])
    in_use = KnownImages(dict.fromkeys(image.path for part in parts for image in part.images))
    listed = [image.path for image in (earlier.labeled if earlier else labeled).images]
    if earlier:
        labeled, holdout, test = _joined(earlier, labeled, in_use, notes), earlier.holdout, earlier.test
    grouping = Grouping(options.group_field, options.group_pattern)
    grouping.check(labeled.images)

    def within(images: Annotations, others: Annotations) -> np.ndarray:
        own, known = (in_use.only(image.path for image in part.images) for part in (images, others))
        return own.among(known)

    def keep_apart(labeled: Annotations, reserved: Annotations | None, what: str) -> Annotations:
        if reserved is None:
            return labeled
        leaks = within(labeled, reserved) | list(map(grouping.shares_with(reserved.images), labeled.images))
        if leaks.all():
            raise MmsslError(
                f"Every labelled image lies in the {what} or shares a group with it. Give it whole groups of its own, "
                "or set holdout=0.1 to have one cut."
            )
        if leaks.any():
            names = listing((image.file_name for image in labeled.subset(leaks).images), 3)
            notes.append(
                f"{leaks.sum()} labelled images lie in the {what}, as they are or as copies, or share a group with it, "
                f"and are not trained on: {names}."
            )
        return labeled.subset(~leaks)

    if holdout and within(labeled, holdout).all():
        notes.append("val_dataloader holds every training image, so a hold-out is cut from them instead.")
        holdout = None
    if test and (within(labeled, test).all() or (holdout and within(test, holdout).all())):
        test = None
    if test and holdout:
        shared = within(test, holdout)
        if shared.any():
            notes.append(f"{shared.sum()} test images also lie in the hold-out, and are left out of the final score.")
        test = test.subset(~shared)
    test = test if test and test.box_counts().any() else None
    source = FROM_EARLIER if earlier else FROM_LOADER if holdout else "each stage's own fold"
    labeled = keep_apart(labeled, test, "test set")
    if holdout is None and options.holdout != "fold":
        share = options.holdout or DEFAULT_HOLDOUT_SHARE
        cut = cuts.assign("hold-out", labeled, grouping, [1 - share, share]) == 1
        labeled, holdout, source = labeled.subset(~cut), labeled.subset(cut), f"{share:.0%} of the labelled images"
    labeled = keep_apart(labeled, holdout, "hold-out")

    for what, part, result in (
        ("labelled set", labeled, "that is not learnt"),
        ("hold-out", holdout, "that gets no AP"),
    ):
        if part and not part.box_counts().any():
            raise MmsslError(f"The {what} has no box of the classes {listing(labeled.classes)}.")
        absent = [labeled.classes[label] for label in np.flatnonzero(part.box_counts() == 0)] if part else []
        if absent:
            notes.append(f"The {what} has no box of {listing(absent, 20)}, so {result}.")
    few = options.out_of_fold and holdout is not None and len(holdout.images) <= HANDFUL
    spare = options.can_spare_fold and few and len(set(grouping.of(labeled.images))) >= FOLDS
    count = FOLDS if spare else options.num_folds
    folds = cuts.assign(["folds", source], labeled, grouping, [1 / count] * count)
    if spare:
        notes.append(
            f"The hold-out is very small, so the teachers are also measured on {(folds == 0).sum()} images that they "
            "leave out. "
            "The rounds train on those too."
        )
    ious = dict(zip(labeled.classes, class_ious(configured_ious(cfg), labeled.classes).tolist()))
    return RunData(labeled, folds, holdout, source, test, ious, grouping, in_use, listed, cuts, spare, few, notes)


def refuse_other_classes(classes: Sequence[str], earlier: Sequence[str]) -> None:
    if list(map(name_key, classes)) != list(map(name_key, earlier)):
        raise MmsslError(
            f"The earlier run has the classes {listing(earlier, 20)}, but now there are {listing(classes, 20)}. A run "
            "that continues another keeps its classes, in their order. For other classes, start a new run."
        )


def _joined(earlier: Sets, given: Annotations, in_use: KnownImages, notes: list[str]) -> Annotations:
    """The earlier labelled images and the given ones, which take the place of the images that they are copies of."""
    known = {image.path: image for part in earlier if part for image in part.images}

    def is_news(image: LabeledImage) -> bool:
        old = known.get(image.path)
        same = old and np.array_equal(old.labels, image.labels) and np.array_equal(old.ignore, image.ignore)
        return not (old and same and np.allclose(old.boxes, image.boxes, atol=0.01))

    news = given.subset(list(map(is_news, given.images)))
    old, new = (in_use.only(image.path for image in part.images) for part in (earlier.labeled, news))
    replaced = old.among(new)
    notes.append(
        f"To the earlier run's {len(replaced):,} labelled images come {len(news.images):,} new or corrected ones, "
        f"which replace {replaced.sum():,} of them."
    )
    kept = earlier.labeled.subset(~replaced)
    # Earlier images that the config's concatenated sets do not list count as part of the first.
    parts = {image.path: image.extras["parts"] for image in given.images if "parts" in image.extras}
    if parts:
        kept.images = [replace(i, extras=i.extras | {"parts": parts.get(i.path, [0])}) for i in kept.images]
    return merge_annotations([kept, news])


def _wanted_splits(cfg: Config, options: RunOptions, notes: list[str]) -> list[str]:
    wanted, validation, test = ["train"], split_leaves(cfg, "val"), split_leaves(cfg, "test")
    # A missing file is a fault. A YOLO file without that split only has none to offer.
    if options.holdout is None and validation:
        wanted += ["val"] * (has_data(cfg, "val") or not is_yolo_file(annotation_file(validation[0])))
    if has_data(cfg, "test"):
        sources = [[{**leaf, "pipeline": None} for leaf in part] for part in (validation, test)]
        is_holdout = "val" in wanted and sources[0] == sources[1] and not is_yolo_file(annotation_file(test[0]))
        wanted += ["test"] * (not is_holdout)
    elif test:
        notes.append(f"There is no test set at {annotation_file(test[0])}.")
    return wanted


def _read_splits(cfg: Config, wanted: list[str], notes: list[str], earlier: Sets | None) -> dict[str, Annotations]:
    if not split_leaves(cfg, "train"):
        raise MmsslError("The config needs a train_dataloader, for its labelled images.")
    splits, faults, classes = {}, [], named_classes(cfg)
    for split in wanted:
        try:
            # A test set without labels is spared decoding.
            if split == "test" and not read_split(cfg, split, classes, check_images=False).box_counts().any():
                continue
            splits[split] = read_split(cfg, split, classes)
        except MmsslError as error:
            faults.append(str(error))
            continue
        classes = splits[split].classes
        notes += [f"In the {split} data: {count} {repair}." for repair, count in splits[split].repairs.items()]
    if faults:
        raise MmsslError("\n".join(dict.fromkeys(faults)))
    if earlier:
        refuse_other_classes(splits["train"].classes, earlier.labeled.classes)
    if head_classes(cfg) not in (None, len(splits["train"].classes)):
        raise MmsslError(
            f"The model has num_classes={head_classes(cfg)}, but the data has {len(splits['train'].classes)} classes: "
            f"{listing(splits['train'].classes)}."
        )
    return splits
