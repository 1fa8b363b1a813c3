"""Deriving the plain config of one stage from the user's."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmssl.compat.config_tree import type_name
from mmssl.io.records import Annotations
from mmssl.mmconfig.loading import copy_config, scope_of
from mmssl.mmconfig.model import skip_pretrained
from mmssl.mmconfig.pipelines import inference_leaf, leaves
from mmssl.mmconfig.stretch import is_epoch_based, stretch
from mmssl.plan import INNER_LOOP_KEYS, RunOptions, Stage
from mmssl.training.schedule import Schedule, own_schedule, schedule_of_steps
from mmssl.training.stage_data import training_set, validate_on

RESUME_FILE, CHOSEN_FILE = "resume.pth", "save_best.pth"


@dataclass
class Launch:
    """What is known of a stage only when it is about to train.

    Args:
        folder: It holds `inputs/labeled.json`, `inputs/holdout.json` and, for a round, `inputs/pseudo.json`.
        own: The length that the user's config was written for.
        stop_at: The steps after which it ends, where another stage has set them.
    """

    folder: Path
    schedule: Schedule
    own: Schedule
    initial_weights: str | None
    resume: bool = False
    stop_at: int | None = None
    labeled_share: float | None = None


class StageRecipe:
    """A detector's config as one stage sees it, before its files and length are known.

    Args:
        guest: Whether the config is a teacher's own, and so names other images than the run's.
        own_validation: Whether its val_dataloader and evaluator stay as they are.
    """

    def __init__(
        self,
        cfg: Config,
        options: RunOptions,
        stage: Stage,
        classes: tuple[str, ...],
        seed: int,
        guest: bool = False,
        own_validation: bool = False,
    ) -> None:
        self.options, self.stage, self.classes, self.seed = options, stage, classes, seed
        self.own_validation, self.is_round = own_validation, stage.start is not None
        self.overrides = (options.round_overrides or {}) if self.is_round else {}
        self.cfg = copy_config(cfg)
        self.cfg.pop("written_for", None)
        self.cfg.train_cfg = {key: cfg.train_cfg[key] for key in INNER_LOOP_KEYS if cfg.train_cfg.get(key) is not None}
        with scope_of(cfg):
            self.data = training_set(self.cfg.train_dataloader.dataset, classes, first_only=guest)
        self.cfg.train_dataloader.dataset = self.data.dataset
        self.cfg.merge_from_dict(copy.deepcopy(self.overrides))

    def schedules(
        self, images: Annotations, pseudo: int, labeled: Annotations, ranks: int
    ) -> tuple[Schedule, Schedule]:
        """The stage's length on its `images`, and that of the config's own run on all that are `labeled`.

        A teacher keeps the config's epochs. A round by default has `round_share` times the steps of its own run.
        """
        per_pass = self._steps_per_pass(images, pseudo, ranks)
        own = own_schedule(self.cfg, self._steps_per_pass(labeled, 0, ranks))
        if not self.is_round:
            length, least = own_schedule(self.cfg, per_pass), self.cfg.get("least_epochs", 0) * per_pass
            return schedule_of_steps(least, length) if least > length.steps else length, own
        if epochs := self.options.round_epochs:
            length = Schedule(epochs * per_pass, per_pass if is_epoch_based(self.cfg) else epochs * per_pass)
        else:
            steps = self.options.round_steps or math.ceil(self.options.round_share * own.steps)
            length = schedule_of_steps(steps, own) if self.options.round_steps or steps != own.steps else own
        if self.options.continue_from:
            length = schedule_of_steps(math.ceil(length.steps * self.options.cycle_share), length)
        return length, own

    def _steps_per_pass(self, images: Annotations, pseudo: int, ranks: int) -> int:
        count, parts = len(images.images), self.data.parts
        if parts:
            count = sum(parts[part]["times"] for image in images.images for part in image.extras["parts"])
        return math.ceil(
            (count + pseudo) * self.data.repeats / (self.cfg.train_dataloader.get("batch_size", 1) * ranks)
        )

    def settings(self) -> dict[str, Any]:
        """Those that shape the stage's result, by the names that users know. The launcher's are left out."""
        cfg, loader, habits = self.cfg, self.cfg.train_dataloader, dict(self.data.habits)
        habits["sampled_by"] = habits.get("sampled_by", {}).get("type")
        watched = self._save_best() or "monitor" in str([cfg.get("custom_hooks"), cfg.get("param_scheduler")])
        settings = {
            **{key: cfg.get(key) for key in ("model", "optim_wrapper", "param_scheduler", "custom_hooks")},
            "default_hooks.param_scheduler": cfg.get("default_hooks", {}).get("param_scheduler"),
            "auto_scale_lr": (cfg.get("auto_scale_lr") or {}).get("enable") and cfg.auto_scale_lr,
            "training pipeline": loader.dataset,
            "training sets": [self.data.parts, habits, loader.get("batch_sampler"), loader.get("collate_fn")],
            "test pipeline": inference_leaf(cfg).get("pipeline"),
            "batch size": loader.get("batch_size"),
            "length": [cfg.train_cfg.get("max_epochs"), cfg.train_cfg.get("max_iters"), self.data.repeats],
            "save_best": self._save_best(),
            "val_interval": watched and cfg.train_cfg.get("val_interval"),
            "seed": self.seed,
        }
        settings |= {key: cfg[key] for key in ("least_epochs", "oversample_rare") if key in cfg}
        if self.is_round:
            settings["length of a round"] = [self.options.round_steps, self.options.round_epochs]
        if self.is_round and not (self.options.round_steps or self.options.round_epochs):
            settings["round_share"] = self.options.round_share
        if self.is_round and self.options.continue_from:
            settings["cycle_share"] = self.options.cycle_share
        return settings

    def build(self, launch: Launch) -> Config:
        """The config for a stock Runner."""
        cfg, folder, schedule, own = copy.deepcopy(self.cfg), launch.folder, launch.schedule, launch.own
        by_epoch = is_epoch_based(cfg)
        epoch_ratio = schedule.epochs / own.epochs if by_epoch else 1
        stretch(cfg, epoch_ratio, schedule.steps / own.steps, schedule.steps_per_epoch)
        cfg.merge_from_dict(copy.deepcopy(self.overrides))  # these were written for the round's own length
        cfg.train_cfg.type = "EpochBasedTrainLoop" if by_epoch else "IterBasedTrainLoop"
        cfg.work_dir, cfg.experiment_name = str(folder), self.stage.name.replace("/", "_")

        # A stage either resumes itself or loads initial weights: with both, a Runner trains zero steps.
        cfg.resume, cfg.load_from = (
            launch.resume,
            str(folder / RESUME_FILE) if launch.resume else launch.initial_weights,
        )
        if launch.resume or self.is_round:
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
            self.data.habits,
            ann_file=str(folder / "inputs" / "labeled.json"),
            pseudo_file=str(folder / "inputs" / "pseudo.json") if self.stage.teachers else None,
            labeled_share=launch.labeled_share or self.options.labeled_share,
            oversample_rare=self.options.oversample_rare if self.is_round else self.cfg.get("oversample_rare", False),
            mark_uncertain=True,
            parts=self.data.parts,
        )
        self._set_validation(cfg, folder, schedule.epochs if by_epoch else schedule.steps)
        self._set_hooks(cfg, launch.stop_at)
        return cfg

    def _set_validation(self, cfg: Config, folder: Path, length: int) -> None:
        """Every stage is scored when it ends. This is for the curve on the way, and for whatever watches it."""
        interval = cfg.train_cfg.get("val_interval", 1 if is_epoch_based(cfg) else 1000)
        if cfg.get("val_cfg") is None or (interval >= length and not cfg.train_cfg.get("dynamic_intervals")):
            cfg.test_dataloader = cfg.get("test_dataloader") or cfg.get("val_dataloader")
            cfg.test_evaluator = cfg.get("test_evaluator") or cfg.get("val_evaluator")
            cfg.test_cfg = cfg.get("test_cfg") or dict(type="TestLoop")
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        elif not self.own_validation:
            with scope_of(cfg):
                validate_on(cfg, folder / "inputs" / "holdout.json", self.classes)

    def _save_best(self) -> dict[str, Any]:
        stock = self.cfg.get("default_hooks", {}).get("checkpoint") or {}
        keys = ("save_best", "rule", "greater_keys", "less_keys") if stock.get("save_best") else ()
        return {key: stock[key] for key in keys if key in stock}

    def _set_hooks(self, cfg: Config, stop_at: int | None) -> None:
        hooks = cfg.setdefault("default_hooks", ConfigDict())
        stock = hooks.get("checkpoint") or {}
        interval = 1000 if stock.get("by_epoch", True) or stock.get("interval", 0) < 1 else min(stock["interval"], 1000)
        hooks["checkpoint"] = dict(type="mmssl.ResumeHook", interval=None if is_epoch_based(cfg) else interval)
        cfg.custom_hooks = [
            *(hook for hook in cfg.get("custom_hooks") or () if type_name(hook) != "RPGHook"),
            dict(type="mmssl.UncertainBoxHook", num_classes=len(self.classes)),
            dict(type="mmssl.DivergenceHook", stage=self.stage.name),
            dict(type="mmssl.LeanStepHook"),
        ]
        if self.stage.teachers and self.options.labeled_finish:
            cfg.custom_hooks.append(dict(type="mmssl.LabeledFinishHook", share=self.options.labeled_finish))
        if self._save_best():
            cfg.custom_hooks.append(dict(type="mmssl.SaveBestHook", **self._save_best()))
        if stop_at:
            cfg.custom_hooks.append(dict(type="mmssl.ExactStepsHook", steps=stop_at))
