"""Making one top-level setting take effect everywhere.

MMEngine copies a variable's value into each place that uses it, so overriding the variable later does
nothing. Our configs list the values that they were written for under `written_for`; where a setting now
differs, its uses are rewritten.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from mmengine.config import Config, ConfigDict

from mmssl.compat.config_files import adapting_bases
from mmssl.compat.config_tree import dicts_in
from mmssl.errors import MmsslError
from mmssl.io.classes import name_key
from mmssl.mmconfig.stretch import stretch

_SECTIONS = ("model", "train_cfg", "optim_wrapper", "custom_hooks", "_dataloader", "_evaluator")


def apply_settings(cfg: Config) -> None:
    for name, old in cfg.get("written_for", {}).items():
        new = cfg[name]
        if isinstance(old, int | float) and not (isinstance(new, int | float) and (new > 0 or name == "num_workers")):
            raise MmsslError(f"{name} must be a positive number, not {new!r}.")
        if new != old:
            _REWRITERS[name](cfg, old, new)
            cfg.written_for[name] = new


def settings_first() -> AbstractContextManager:
    """While this lasts, a child config or `--cfg-options` changes its base's settings before it merges.

    What it gives explicitly beside them is then taken as it is, and not scaled a second time.
    """

    def adapt(child: dict, base: Any) -> Any:
        if isinstance(base, dict) and "written_for" in base and (changed := child.keys() & base["written_for"].keys()):
            base = ConfigDict({**copy.deepcopy(base), **{name: child[name] for name in changed}})
            apply_settings(base)
        return base

    return adapting_bases(adapt)


def _parts(cfg: Config) -> list[dict]:
    return list(dicts_in([value for key, value in cfg.items() if key.endswith(_SECTIONS)]))


def _replace(keys: tuple[str, ...], cfg: Config, old: Any, new: Any) -> None:
    for part in _parts(cfg):
        part.update({key: new for key in keys if part.get(key) == old})


def _data_root(cfg: Config, old: str, new: str) -> None:
    def moved(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(moved, value))
        inside = isinstance(value, str) and value.startswith(old)
        return os.path.join(str(new), value[len(old) :]) if inside else value

    for part in _parts(cfg):
        part.update({key: moved(value) for key, value in part.items() if isinstance(value, str | list | tuple)})


def _input_size(cfg: Config, old: int, new: int) -> None:
    stride = max([1, *(part.get("pad_size_divisor", 1) for part in _parts(cfg))])
    if new % stride:
        raise MmsslError(f"input_size must be a multiple of the model's largest stride, {stride}, not {new}.")
    for part in _parts(cfg):
        for key in ("img_scale", "scale", "sizes"):
            if isinstance(part.get(key), list | tuple):
                part[key] = tuple(round(side * new / old) if isinstance(side, int) else side for side in part[key])
        if "long_side" in part:
            part["long_side"] = round(part["long_side"] * new / old)


def _length(cfg: Config, old: int, new: int) -> None:
    stretch(cfg, new / old, new / old)


def _classes(cfg: Config, old: Any, new: Any) -> None:
    new = (new,) if isinstance(new, str) else tuple(map(str, new))
    gone = set(map(name_key, old)) - set(map(name_key, new))
    for part in _parts(cfg):
        part.update({key: value for key, value in (("classes", new), ("num_classes", len(new))) if key in part})
        for key in ("ious", "image_thresholds", "box_thresholds"):
            if isinstance(part.get(key), dict):
                part[key] = {name: value for name, value in part[key].items() if name_key(name) not in gone}


_REWRITERS: dict[str, Callable[[Config, Any, Any], None]] = {
    "data_root": _data_root,
    "input_size": _input_size,
    "epochs": _length,
    "steps": _length,
    "classes": _classes,
    "batch_size": partial(_replace, ("batch_size", "batch_size_per_gpu")),
    "num_workers": partial(_replace, ("num_workers",)),
    "widen_factor": partial(_replace, ("widen_factor",)),
    "deepen_factor": partial(_replace, ("deepen_factor",)),
}
