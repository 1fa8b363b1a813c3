"""Hooks for a stage's training."""

from __future__ import annotations

import itertools
import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.hooks import CheckpointHook, EMAHook, Hook
from mmengine.runner import Runner

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.compat.runner import unwrap
from mmssl.compat.scalars import reading_scalars_late
from mmssl.errors import MmsslError
from mmssl.models.shortcuts import taking
from mmssl.models.uncertain import sparing_uncertain_boxes
from mmssl.ranks import on_first_rank
from mmssl.registry import HOOKS
from mmssl.training.averaging import ForeachUpdate
from mmssl.training.stage_config import CHOSEN_FILE, RESUME_FILE


class Diverged(MmsslError):
    def __init__(self, stage: str, sign: str) -> None:
        super().__init__(f"Training diverged in {stage}: {sign}. Lower the learning rate and run again.")


@HOOKS.register_module()
class ResumeHook(Hook):
    """Keeps one checkpoint to resume from, after every epoch or every `interval` steps.

    Unlike `CheckpointHook` it has no pointer file with an absolute path, so the run's folder can move.
    """

    priority = "VERY_LOW"

    def __init__(self, interval: int | None = None) -> None:
        self.interval = interval
        self.saved_step = 0

    def before_run(self, runner: Runner) -> None:
        # Loaded to a GPU, the file would take up its memory, and Adam's step counters would be read from there.
        runner.resume = partial(runner.resume, map_location="cpu")

    def before_train(self, runner: Runner) -> None:
        self.saved_step, loop = runner.iter, runner.train_loop
        if self.interval and runner.iter:
            # The loop would load and discard one batch for each step done.
            sampler = getattr(loop.dataloader.batch_sampler, "sampler", loop.dataloader.sampler)
            sampler.done = runner.iter * sampler.total // runner.max_iters
            loop.dataloader_iterator = itertools.chain([None] * runner.iter, loop.dataloader)
        # Mode switches wait for one exact epoch, and never happen once it has been missed.
        switches, epoch = [hook for hook in runner.hooks if hasattr(hook, "num_last_epochs")], runner.epoch
        for loop._epoch in range(epoch):
            for hook in switches:
                hook.before_train_epoch(runner)
        loop._epoch = epoch

    def after_train_epoch(self, runner: Runner) -> None:
        if not self.interval:
            self._save(runner, runner.epoch + 1, runner.iter)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self.interval and self.every_n_train_iters(runner, self.interval):
            self._save(runner, runner.epoch, runner.iter + 1)

    def after_train(self, runner: Runner) -> None:
        if runner.iter != self.saved_step:
            self._save(runner, runner.epoch, runner.iter)

    def _save(self, runner: Runner, epoch: int, step: int) -> None:
        runner.save_checkpoint(runner.work_dir, RESUME_FILE, meta=dict(epoch=epoch, iter=step))
        self.saved_step = step


@HOOKS.register_module()
class SaveBestHook(CheckpointHook):
    """The config's `save_best`, or its first key, as one file that holds its own score and so survives a resume."""

    def before_train(self, runner: Runner) -> None:
        file = Path(runner.work_dir, CHOSEN_FILE)
        self.best = on_first_rank(lambda: read_checkpoint(file)["meta"]["score"] if file.exists() else None)

    def after_train(self, runner: Runner) -> None:
        pass

    def after_train_epoch(self, runner: Runner) -> None:
        pass

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        pass

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        if not metrics:
            return
        if "auto" in self.key_indicators:
            self._init_rule(self.rules, [next(iter(metrics))])
        if (key := self.key_indicators[0]) not in metrics:
            raise MmsslError(f"save_best is {key!r}, but validation gives {', '.join(metrics)}.")
        # Of equal scores the later wins, or a model that still scores 0 would keep its first weights.
        if self.best is None or not self.is_better_than[key](self.best, metrics[key]):
            self.best = float(metrics[key])
            meta = dict(epoch=runner.epoch, iter=runner.iter, score=self.best)
            runner.save_checkpoint(
                runner.work_dir, CHOSEN_FILE, save_optimizer=False, save_param_scheduler=False, meta=meta
            )


@HOOKS.register_module()
class ExactStepsHook(Hook):
    """Ends a baseline where its round ended, whatever early stopping makes of its own scores."""

    priority = "LOWEST"

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def before_train(self, runner: Runner) -> None:
        runner.train_loop.stop_training = runner.iter >= self.steps

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        runner.train_loop.stop_training = runner.iter + 1 >= self.steps

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self.before_train(runner)


@HOOKS.register_module()
class DivergenceHook(Hook):
    """Stops a stage whose loss has exploded, or whose weights are no longer numbers."""

    PATIENCE, PATIENCE_AT_THE_END = 20, 3  # steps in a row, since fp16 may overflow now and then

    def __init__(self, stage: str) -> None:
        self.stage, self.limit, self.bad_steps = stage, math.inf, 0
        self.unread: list[torch.Tensor] = []

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.unread.append(outputs["loss"].detach())
        patience = self.PATIENCE_AT_THE_END if self.is_last_train_iter(runner) else self.PATIENCE
        if self.bad_steps + len(self.unread) < patience:  # no loss could stop the stage yet, so do not wait for them
            return
        for loss in torch.stack(self.unread).flatten().tolist():
            self.bad_steps = 0 if loss < self.limit else self.bad_steps + 1
            if self.limit == math.inf and loss < math.inf:
                self.limit = 1000 * max(loss, 1)
        self.unread.clear()
        if self.bad_steps >= patience:
            raise Diverged(self.stage, f"the loss is {loss:.3g} at step {runner.iter + 1}")

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not all(torch.isfinite(tensor).all() for tensor in checkpoint["state_dict"].values()):
            raise Diverged(self.stage, f"its weights are not finite at step {runner.iter}")


@HOOKS.register_module()
class LeanStepHook(Hook):
    """Reads losses only when they are logged, and updates each EMA with one operation. Neither changes a result."""

    def __init__(self) -> None:
        self.active = ExitStack()

    def before_train(self, runner: Runner) -> None:
        self.active.enter_context(reading_scalars_late(runner.message_hub))
        for hook in runner.hooks:
            if isinstance(hook, EMAHook) and ForeachUpdate.suits(hook.ema_model, hook.src_model):
                update = ForeachUpdate(hook.ema_model)
                self.active.enter_context(taking([(hook.ema_model, "update_parameters", update)]))

    def after_train(self, runner: Runner) -> None:
        self.active.close()


@HOOKS.register_module()
class UncertainBoxHook(Hook):
    """The other half of `PseudoLabelDataset(mark_uncertain=True)`."""

    def __init__(self, num_classes: int) -> None:
        self.num_classes, self.active = num_classes, ExitStack()

    def before_train(self, runner: Runner) -> None:
        self.active.enter_context(sparing_uncertain_boxes(unwrap(runner.model), self.num_classes))

    def after_train(self, runner: Runner) -> None:
        self.active.close()


@HOOKS.register_module()
class LabeledFinishHook(Hook):
    """Trains on labelled images alone for the last `share` of the steps."""

    def __init__(self, share: float) -> None:
        self.share = share

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter >= (1 - self.share) * runner.max_iters:
            dataset = runner.train_dataloader.dataset
            while hasattr(dataset, "dataset"):
                dataset = dataset.dataset
            dataset.use_labeled_only()


@HOOKS.register_module()
class StepEMAHook(EMAHook):
    """An `EMAHook` that averages after optimiser steps only, and not after batches that merely accumulate."""

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if runner.optim_wrapper.should_update():
            super().after_train_iter(runner, batch_idx, data_batch, outputs)
