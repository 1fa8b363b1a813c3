"""A stage's steps, as a part of the run's progress."""

from __future__ import annotations

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmssl.progress import Progress


class ProgressHook(Hook):
    def __init__(self, steps: int) -> None:
        self.steps = steps

    def before_train(self, runner: Runner) -> None:
        self.progress = Progress("Step", self.steps - runner.iter, ends_job=True)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.progress.advance(1)
