"""How long a stage trains."""

from __future__ import annotations

import math
from typing import NamedTuple

from mmengine.config import Config

from mmssl.mmconfig.stretch import is_epoch_based


class Schedule(NamedTuple):
    """An iteration-based stage has one epoch. The last epoch may be short."""

    steps: int
    steps_per_epoch: int

    @property
    def epochs(self) -> int:
        return math.ceil(self.steps / self.steps_per_epoch)


def own_schedule(cfg: Config, steps_per_pass: int) -> Schedule:
    """What the config asks for, on data that takes this many steps to go through."""
    if is_epoch_based(cfg):
        return Schedule(cfg.train_cfg.max_epochs * steps_per_pass, steps_per_pass)
    return Schedule(cfg.train_cfg.max_iters, cfg.train_cfg.max_iters)


def schedule_of_steps(steps: int, own: Schedule) -> Schedule:
    """Exactly `steps`, in enough epochs for the config's pipeline switches to keep their place."""
    if own.epochs == 1:
        return Schedule(steps, steps)
    return Schedule(steps, math.ceil(steps / max(round(steps / own.steps_per_epoch), min(10, own.epochs))))
