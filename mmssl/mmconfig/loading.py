"""Loading a config the way that every command does."""

from __future__ import annotations

import copy
import os
from contextlib import AbstractContextManager
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import DefaultScope, init_default_scope

from mmssl.compat.checkpoints import use_safe_checkpoints
from mmssl.compat.config_files import base_path, finding_bases, resolve_imports
from mmssl.compat.config_tree import type_name
from mmssl.compat.runner import prepare_ranks
from mmssl.compat.stack import check_stack
from mmssl.errors import MmsslError
from mmssl.mmconfig.datasets import SPLITS, named_files, split_leaves
from mmssl.mmconfig.variables import apply_settings, settings_first

_PACKAGE = Path(__file__).parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def read_config(path: str | Path) -> Config:
    """`Config.fromfile`, where `mmssl::roads/detector.py` names one of our configs, as the file or as a base."""

    def locate(name: str) -> str | None:
        if name.startswith("mmyolo::"):
            check_stack(needs_mmyolo=True)
        return str(CONFIGS / name.removeprefix("mmssl::")) if name.startswith("mmssl::") else None

    try:
        with finding_bases(locate), settings_first():
            return Config.fromfile(base_path(os.fspath(path)))
    except MmsslError:
        raise
    except Exception as error:  # a config is the user's own program
        raise MmsslError(f"Cannot read the config {path}: {type(error).__name__}: {error}") from error


def load_config(
    path: str | Path, options: dict | None = None, launcher: str = "none", work_dir: str | None = None
) -> Config:
    """Read a config, apply `--cfg-options`, and get the process ready to build from it."""
    cfg = read_config(path)
    with settings_first():
        cfg.merge_from_dict(options or {})
    if "model" not in cfg:
        raise MmsslError(f"{path} defines no model. Does it have a _base_?")
    cfg.launcher = launcher
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or Path("work_dirs", Path(path).stem))
    prepare(cfg)
    return cfg


def load_second_config(path: str | Path, first: Config, options: dict | None = None) -> Config:
    """A further detector's config, launched as `first` is. The default scope stays that of `first`."""
    cfg = load_config(path, options, first.get("launcher", "none"))
    init_default_scope(_scope(first))
    return cfg


def prepare(cfg: Config) -> None:
    """Bring a config into the form that a run expects. Doing it twice changes nothing."""
    check_stack(needs_mmyolo="mmyolo" in (_scope(cfg), cfg.model.get("_scope_")))
    init_default_scope(_scope(cfg))
    use_safe_checkpoints()
    resolve_imports(cfg)
    apply_settings(cfg)
    for split in SPLITS:
        for leaf in split_leaves(cfg, split):
            if isinstance(leaf.get("ann_file"), list | tuple):
                parts = [{**copy.deepcopy(leaf), "ann_file": file} for file in leaf["ann_file"]]
                leaf.clear()
                leaf.update(type="ConcatDataset", datasets=parts)
        if loader := cfg.get(f"{split}_dataloader"):
            # A base from another package adds this key, which collate functions then receive as an argument.
            if isinstance(loader.get("collate_fn"), dict):
                loader.collate_fn.pop("_scope_", None)
            if not loader.get("num_workers"):
                loader.persistent_workers = False
    prepare_ranks(cfg)


def _scope(cfg: Config) -> str:
    return cfg.get("default_scope") or "mmdet"


def scope_of(cfg: Config) -> AbstractContextManager:
    """While this lasts, types are looked up as this config means them."""
    return DefaultScope.overwrite_default_scope(_scope(cfg))


def copy_config(cfg: Config) -> Config:
    return Config(copy.deepcopy(cfg.to_dict()))


def input_files(cfg: Config) -> list[str]:
    """The config's own file, and every file that it names."""
    return [*filter(None, [cfg.filename]), *named_files(cfg.to_dict())]


def is_self_training(cfg: Config) -> bool:
    return type_name(cfg.get("train_cfg") or {}) == "SelfTrainingLoop"


def student_config(cfg: Config) -> Config:
    """The config with the model and test pipeline of its rounds."""
    overrides = (cfg.train_cfg.get("round_overrides") if is_self_training(cfg) else None) or {}
    shaping = {
        k: v for k, v in overrides.items() if k.partition(".")[0] in ("model", "val_dataloader", "test_dataloader")
    }
    if shaping:
        cfg = copy_config(cfg)
        cfg.merge_from_dict(copy.deepcopy(shaping))
    return cfg
