"""Deriving the plain config of one stage from the user's."""

from __future__ import annotations

import copy
import math
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.io.digest import digest
from mmssl.mmconfig.datasets import configured_ious, inference_loader, keep_meta, leaves, our_leaf
from mmssl.plan import INNER_LOOP_KEYS, Options, Stage
from mmssl.training.schedule import Schedule, is_epoch_based, own_schedule, schedule_of_steps, stretch

RESUME_FILE = "resume.pth"


def _single_leaf(dataset: dict, classes: tuple[str, ...]) -> tuple[ConfigDict, int]:
    """The user's wrappers around one data set of ours, and the factor by which they made an epoch longer.

    Concatenation and repetition go, since the stage's sampler does their work and pipeline switches
    cannot reach through them.
    """
    if "datasets" in dataset:
        return _single_leaf(dataset["datasets"][0], classes)
    if "dataset" not in dataset:
        return our_leaf(dataset, "", classes), 1
    inner, times = _single_leaf(dataset["dataset"], classes)
    if type_name(dataset) == "RepeatDataset":
        return inner, times * dataset["times"]
    return ConfigDict({**dataset, "dataset": inner}), times


def scoring_loader(cfg: Config, ann_file: Path, classes: tuple[str, ...]) -> ConfigDict:
    loader = copy.deepcopy(inference_loader(cfg))
    loader.dataset = our_leaf(leaves(loader.dataset)[0], str(ann_file), classes)
    loader.dataset.test_mode = True
    keep_meta(loader.dataset.pipeline, "img_id")
    loader.update(sampler=dict(type="DefaultSampler", shuffle=False, round_up=False), drop_last=False)
    return loader


class StageRecipe:
    """The user's config as one stage sees it, before its files and length are known."""

    def __init__(self, cfg: Config, options: Options, stage: Stage, classes: tuple[str, ...]) -> None:
        self.options, self.stage, self.classes = options, stage, classes
        self.overrides = {} if stage.kind == "teacher" else options.round_overrides or {}
        self.cfg = Config(copy.deepcopy(cfg.to_dict()))
        self.cfg.pop("written_for", None)
        self.cfg.train_cfg = {key: cfg.train_cfg[key] for key in INNER_LOOP_KEYS if cfg.train_cfg.get(key) is not None}
        self.cfg.train_dataloader.dataset, self.repeats = _single_leaf(self.cfg.train_dataloader.dataset, classes)
        self.cfg.merge_from_dict(copy.deepcopy(self.overrides))
        self.seed = (cfg.get("randomness") or {}).get("seed") or 0

    def steps_per_pass(self, images: int, world_size: int) -> int:
        return math.ceil(images * self.repeats / (self.cfg.train_dataloader.get("batch_size", 1) * world_size))

    def schedule(self, images: int, all_labeled: int, world_size: int) -> Schedule:
        """A teacher keeps the config's epochs. A round by default has the steps of the config's own run."""
        per_pass = self.steps_per_pass(images, world_size)
        if self.stage.kind == "teacher":
            return own_schedule(self.cfg, per_pass)
        own = own_schedule(self.cfg, self.steps_per_pass(all_labeled, world_size))
        if epochs := self.options.round_epochs:
            return Schedule(epochs * per_pass, per_pass if is_epoch_based(self.cfg) else epochs * per_pass)
        return schedule_of_steps(self.options.round_steps, own) if self.options.round_steps else own

    def fingerprint(self) -> dict[str, str]:
        """The settings that shape the stage's result, by the names that users know. The launcher's are left out."""
        cfg, loader = self.cfg, self.cfg.train_dataloader
        settings = {
            **{key: cfg.get(key) for key in ("model", "optim_wrapper", "param_scheduler", "custom_hooks")},
            "default_hooks.param_scheduler": cfg.get("default_hooks", {}).get("param_scheduler"),
            "auto_scale_lr": (cfg.get("auto_scale_lr") or {}).get("enable") and cfg.auto_scale_lr,
            "training pipeline": loader.dataset,
            "test pipeline": leaves(inference_loader(cfg).dataset)[0].get("pipeline"),
            "batch size": loader.get("batch_size"),
            "length": [cfg.train_cfg.get("max_epochs"), cfg.train_cfg.get("max_iters"), self.repeats],
            "seed": self.seed,
        }
        if self.stage.kind != "teacher":
            settings["length of a round"] = [self.options.round_steps, self.options.round_epochs]
        return {name: digest(_portable(value)) for name, value in settings.items()}

    def build(
        self, folder: Path, schedule: Schedule, own: Schedule, initial_weights: str | None, pseudo: bool
    ) -> Config:
        """The config for a stock Runner. `own` is the length that the user's config was written for."""
        cfg = copy.deepcopy(self.cfg)
        by_epoch = is_epoch_based(cfg)
        epoch_ratio = schedule.epochs / own.epochs if by_epoch else 1
        stretch(cfg, epoch_ratio, schedule.steps / own.steps, schedule.steps_per_epoch)
        cfg.merge_from_dict(copy.deepcopy(self.overrides))  # these were written for the round's own length
        cfg.train_cfg.type = "EpochBasedTrainLoop" if by_epoch else "IterBasedTrainLoop"
        cfg.work_dir, cfg.experiment_name = str(folder), self.stage.name.replace("/", "_")

        # A stage either resumes itself or loads initial weights: with both, a Runner trains zero steps.
        cfg.resume = (folder / RESUME_FILE).exists()
        cfg.load_from = str(folder / RESUME_FILE) if cfg.resume else initial_weights
        if cfg.resume or self.stage.kind != "teacher":
            skip_pretrained(cfg.model)
        seed = self.seed * 1000 + self.stage.number + 100 * (self.stage.kind != "teacher")
        cfg.randomness = {**(cfg.get("randomness") or {}), "seed": seed % 2**31}

        loader = cfg.train_dataloader
        batch = loader.get("batch_size", 1)
        loader.sampler = dict(
            type="mmssl.StageSampler",
            per_epoch=schedule.steps_per_epoch * batch,
            total=schedule.steps * batch,
            shuffle_seed=seed,
        )
        loader.pop("num_batch_per_epoch", None)
        leaves(loader.dataset)[0].update(
            ann_file=str(folder / "inputs" / "labeled.json"),
            pseudo_file=str(folder / "inputs" / "pseudo.json") if pseudo else None,
            labeled_share=self.options.labeled_share,
            oversample_rare=self.options.oversample_rare and self.stage.kind != "teacher",
            mark_uncertain=True,
        )
        self._set_validation(cfg, folder, schedule.epochs if by_epoch else schedule.steps)
        self._set_hooks(cfg)
        return cfg

    def _set_validation(self, cfg: Config, folder: Path, length: int) -> None:
        holdout = folder / "inputs" / "holdout.json"
        # Every stage is scored when it ends; this is only for the curve on the way.
        if (
            cfg.get("val_cfg") is not None
            and cfg.train_cfg.get("val_interval", 1 if is_epoch_based(cfg) else 1000) < length
        ):
            cfg.val_evaluator = dict(type="mmssl.PerClassIoUMetric", ann_file=str(holdout), ious=configured_ious(cfg))
            cfg.val_dataloader = scoring_loader(cfg, holdout, self.classes)
            cfg.val_dataloader.sampler.round_up = True
        else:
            cfg.test_dataloader = cfg.get("test_dataloader") or cfg.get("val_dataloader")
            cfg.test_evaluator = cfg.get("test_evaluator") or cfg.get("val_evaluator")
            cfg.test_cfg = cfg.get("test_cfg") or dict(type="TestLoop")
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None

    def _set_hooks(self, cfg: Config) -> None:
        hooks = cfg.setdefault("default_hooks", ConfigDict())
        stock = hooks.get("checkpoint") or {}
        interval = 1000 if stock.get("by_epoch", True) or stock.get("interval", 0) < 1 else min(stock["interval"], 1000)
        hooks["checkpoint"] = dict(type="mmssl.ResumeHook", interval=None if is_epoch_based(cfg) else interval)
        cfg.custom_hooks = [
            *(hook for hook in cfg.get("custom_hooks") or () if type_name(hook) != "RPGHook"),
            dict(type="mmssl.UncertainBoxHook", num_classes=len(self.classes)),
            dict(type="mmssl.DivergenceHook", stage=self.stage.name),
        ]
        if self.stage.kind == "round" and self.options.labeled_finish:
            cfg.custom_hooks.append(dict(type="mmssl.LabeledFinishHook", share=self.options.labeled_finish))


def skip_pretrained(model: dict) -> None:
    """Nothing needs downloading for a model whose weights are about to be loaded."""
    for part in list(dicts_in(model)):
        if any(init.get("type") == "Pretrained" for init in dicts_in(part.get("init_cfg"))):
            part["init_cfg"] = None
        if part.get("pretrained"):
            part["pretrained"] = None if isinstance(part["pretrained"], str) else False


def _portable(value: Any) -> Any:
    """A setting without what differs from launcher to launcher or changes no result."""
    if isinstance(value, dict):
        skipped = ("_scope_", "use_syncbn", "with_cp", "cache_mb")
        return {str(key): _portable(item) for key, item in value.items() if key not in skipped}
    if isinstance(value, list | tuple):
        return list(map(_portable, value))
    return "BN" if value == "SyncBN" else value
