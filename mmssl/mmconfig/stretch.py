"""Stretching everything in a config that counts epochs or steps, to fit another length of training."""

from __future__ import annotations

import re

from mmengine.config import Config

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.errors import MmsslError


def is_epoch_based(cfg: Config) -> bool:
    if (cfg.train_cfg.get("max_epochs") is None) == (cfg.train_cfg.get("max_iters") is None):
        raise MmsslError("train_cfg needs either max_epochs or max_iters. It inherits them unless it has _delete_.")
    return cfg.train_cfg.get("max_epochs") is not None


def stretch(cfg: Config, epoch_ratio: float, step_ratio: float, steps_per_epoch: int | None = None) -> None:
    """Scale, in place, each count of epochs or steps in the loop, schedulers, hooks and model.

    With the new `steps_per_epoch`, schedulers that went by epoch go by step, which loses nothing to rounding.
    """
    loop = cfg.train_cfg
    loop_ratio, old_epochs = (epoch_ratio, loop.max_epochs) if is_epoch_based(cfg) else (step_ratio, 1)
    epochs = max(1, round(old_epochs * epoch_ratio))
    for key in ("val_begin", "val_interval"):
        if key in loop:
            loop[key] = _scaled(loop[key], loop_ratio)
    if loop.get("dynamic_intervals"):
        loop.dynamic_intervals = [tuple(_scaled(n, loop_ratio) for n in pair) for pair in loop.dynamic_intervals]

    # A model's steps and iterations are its own, such as the passes through a recursive neck.
    in_model = [(part, "epoch") for part in dicts_in(cfg.get("model"))]
    in_time = [
        (part, "epoch|iter|step") for part in dicts_in([loop, cfg.get("default_hooks"), cfg.get("custom_hooks")])
    ]
    for part, units in in_model + in_time:
        for key, value in part.items():
            if type(value) in (int, float) and value > 0 and (unit := re.search(f"_({units})s?$", str(key))):
                ratio = epoch_ratio if unit[1] == "epoch" else step_ratio
                part[key] = value * ratio if key == "warmup_epochs" else _scaled(value, ratio)
                if key in ("num_last_epochs", "switch_epoch") and value < old_epochs:
                    part[key] = min(part[key], max(epochs - 1, key == "switch_epoch"))
        if type_name(part).endswith("EMAHook") and step_ratio < 0.5:  # or the average would stay near the start
            momentum = part.get("momentum", 0.0002)
            part["momentum"] = max(momentum, min(momentum / step_ratio, 0.5))

    for scheduler in dicts_in(cfg.get("param_scheduler")):
        if "type" not in scheduler or "Plateau" in type_name(scheduler):
            continue
        if not scheduler.get("by_epoch", True):
            _stretch_scheduler(scheduler, step_ratio)
        elif steps_per_epoch is None or epoch_ratio == 1:
            _stretch_scheduler(scheduler, epoch_ratio)
        else:
            scheduler.pop("convert_to_iter_based", None)
            scheduler["by_epoch"] = False
            _stretch_scheduler(scheduler, epoch_ratio * steps_per_epoch)


def _stretch_scheduler(scheduler: dict, ratio: float) -> None:
    if ratio == 1:
        return
    for key in ("begin", "end", "T_max", "step_size", "total_steps", "milestones", "periods"):
        value = scheduler.get(key)
        if value:
            scheduler[key] = (
                [_scaled(n, ratio) for n in value] if isinstance(value, list | tuple) else _scaled(value, ratio)
            )
    if "end" in scheduler:  # a warm-up of a single step would stay at its first rate for good
        scheduler["end"] = max(scheduler["end"], scheduler.get("begin", 0) + 2)
    if type_name(scheduler).startswith("Exponential"):
        scheduler["gamma"] **= 1 / ratio


def _scaled(count: float, ratio: float) -> int:
    return max(1, round(count * ratio))
