"""A stage's data sets and evaluator, derived from the user's."""

from __future__ import annotations

import copy
import math
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config, ConfigDict

from mmssl.compat.config_tree import dicts_in
from mmssl.errors import MmsslError
from mmssl.mmconfig.datasets import configured_ious, habits, is_coco_metric, our_leaf
from mmssl.mmconfig.pipelines import inference_leaf, inference_loader, keep_meta


class TrainingSet(NamedTuple):
    """The user's wrappers around one data set of ours.

    Concatenation and repetition go, since pipeline switches cannot reach through them. `repeats` lengthens every epoch,
    and `parts` says how the concatenated sets differ, if they do.
    """

    dataset: ConfigDict
    repeats: int
    parts: list[dict]
    habits: dict


def _flattened(dataset: dict, times: int = 1, wrappers: tuple = ()) -> list[tuple[dict, int, tuple]]:
    if "datasets" in dataset:
        return [part for inner in dataset["datasets"] for part in _flattened(inner, times, wrappers)]
    if "dataset" not in dataset:
        return [(dataset, times, wrappers)]
    if "times" in dataset:
        return _flattened(dataset["dataset"], times * dataset["times"], wrappers)
    return _flattened(dataset["dataset"], times, (*wrappers, {**dataset, "dataset": None}))


def training_set(dataset: dict, classes: tuple[str, ...], first_only: bool) -> TrainingSet:
    """`first_only` is for a config that is trained on another config's images."""
    found = _flattened(dataset)[: 1 if first_only else None]
    (first, _, wrappers), repeats = found[0], math.gcd(*(times for _, times, _ in found))
    if any(own != wrappers for _, _, own in found):
        raise MmsslError(
            "The concatenated training sets lie in different wrappers, and pseudo-labelled images fit none of them. "
            "Put one wrapper around the concatenation."
        )
    parts = [
        dict(times=times // repeats, filter_cfg=leaf.get("filter_cfg"))
        | ({} if leaf.get("pipeline") == first.get("pipeline") else dict(pipeline=leaf.get("pipeline") or []))
        for leaf, times, _ in found
    ]
    ours = our_leaf(first, "", classes)
    for wrapper in reversed(wrappers):
        ours = ConfigDict({**wrapper, "dataset": ours})
    return TrainingSet(ours, repeats, parts if any(part != parts[0] for part in parts) else [], habits(first))


def scoring_loader(cfg: Config, ann_file: Path, classes: tuple[str, ...]) -> ConfigDict:
    loader, leaf = copy.deepcopy(inference_loader(cfg)), inference_leaf(cfg)
    loader.dataset = our_leaf(leaf, str(ann_file), classes)
    loader.dataset.update(habits(leaf), test_mode=True)
    keep_meta(loader.dataset.pipeline, "img_id")
    loader.update(sampler=dict(type="DefaultSampler", shuffle=False, round_up=False), drop_last=False)
    return loader


def validate_on(cfg: Config, ann_file: Path, classes: tuple[str, ...]) -> None:
    """Point the config's own evaluator at these images, so that all who watch its figures still get them."""
    for metric in dicts_in(cfg.val_evaluator):
        if is_coco_metric(metric):  # ours gives the same figures, and more
            metric.update(type="mmssl.PerClassIoUMetric", ann_file=str(ann_file), ious=configured_ious(cfg))
            metric.update(format_only=False, outfile_prefix=None)
        elif metric.get("ann_file"):
            metric["ann_file"] = str(ann_file)
    cfg.val_dataloader = scoring_loader(cfg, ann_file, classes)
    cfg.val_dataloader.sampler.round_up = True
