"""Pointing a whole config at other labelled sets and classes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmssl.io.layouts import LabeledSet
from mmssl.mmconfig.loading import scope_of
from mmssl.mmconfig.model import set_head_classes
from mmssl.mmconfig.pipelines import leaves
from mmssl.mmconfig.variables import apply_settings
from mmssl.training.stage_data import scoring_loader, training_set


def leaf_of(own: LabeledSet) -> dict[str, Any]:
    folder = own.image_dir or (own.file if own.file.is_dir() else own.file.parent)
    return dict(data_root="", ann_file=str(own.file), data_prefix=dict(img=str(folder)), split=own.split)


def set_classes(cfg: Config, classes: tuple[str, ...]) -> None:
    if "classes" in cfg.get("written_for", {}):
        cfg.classes = classes
        apply_settings(cfg)
    set_head_classes(cfg, len(classes))


def train_on(cfg: Config, labeled: LabeledSet, classes: tuple[str, ...]) -> None:
    """Wrappers and repeats stay. Of concatenated sets, the first one's pipeline does."""
    with scope_of(cfg):
        data = training_set(cfg.train_dataloader.dataset, classes, first_only=True)
    habits = {key: value for key, value in data.habits.items() if key != "sampled_by"}
    leaves(data.dataset)[0].update(habits, **leaf_of(labeled))
    repeated = ConfigDict(type="RepeatDataset", times=data.repeats, dataset=data.dataset)
    cfg.train_dataloader.dataset = repeated if data.repeats > 1 else data.dataset


def score_on(cfg: Config, val: LabeledSet, test: LabeledSet | None, classes: tuple[str, ...]) -> None:
    """Both go through the config's test pipeline."""
    evaluator = cfg.get("val_evaluator") or dict(type="mmssl.PerClassIoUMetric")
    for split, own in (("val", val), ("test", test)):
        parts: dict[str, Any] = dict.fromkeys(["dataloader", "evaluator", "cfg"])
        if own:
            with scope_of(cfg):
                loader = scoring_loader(cfg, Path(own.file), classes)
            loader.dataset.pop("sampled_by", None)
            loader.dataset.update(leaf_of(own))
            loop = cfg.get(f"{split}_cfg") or dict(type=f"{split.title()}Loop")
            parts = dict(dataloader=loader, evaluator=evaluator, cfg=loop)
        cfg.update({f"{split}_{name}": part for name, part in parts.items()})
