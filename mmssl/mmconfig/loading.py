"""Loading a config the way that every command does."""

from __future__ import annotations

import os
from pathlib import Path
from unittest.mock import patch

from mmengine.config import Config
from mmengine.registry import init_default_scope

from mmssl.compat.checkpoints import use_safe_checkpoints
from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.compat.runner import allow_cpu_ranks
from mmssl.compat.stack import check_stack
from mmssl.errors import MmsslError
from mmssl.mmconfig.variables import apply_settings, settings_first

_PACKAGE = Path(__file__).parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def read_config(path: str | Path) -> Config:
    """`Config.fromfile`, where `mmssl::roads/detector.py` names one of our configs, as the file or as a base."""
    stock = Config._get_cfg_path

    def locate(name: str, child: str) -> tuple[str, str | None]:
        if name.startswith("mmyolo::"):
            check_stack(needs_mmyolo=True)
        return (str(CONFIGS / name.removeprefix("mmssl::")), None) if name.startswith("mmssl::") else stock(name, child)

    try:
        with patch.object(Config, "_get_cfg_path", staticmethod(locate)), settings_first():
            return Config.fromfile(locate(os.fspath(path), "")[0])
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


def prepare(cfg: Config) -> None:
    """Bring a config into the form that the engine expects. Doing it twice changes nothing."""
    scope = cfg.get("default_scope") or "mmdet"
    check_stack(needs_mmyolo="mmyolo" in (scope, cfg.model.get("_scope_")))
    init_default_scope(scope)
    use_safe_checkpoints()
    apply_settings(cfg)
    for name in ("train_dataloader", "val_dataloader", "test_dataloader"):
        if loader := cfg.get(name):
            # A base from another package adds this key, which collate functions then receive as an argument.
            loader.get("collate_fn", {}).pop("_scope_", None)
            if not loader.get("num_workers"):
                loader.persistent_workers = False
    allow_cpu_ranks(cfg)


def is_self_training(cfg: Config) -> bool:
    return type_name(cfg.get("train_cfg") or {}) == "SelfTrainingLoop"


def beyond_boxes(cfg: Config) -> str | None:
    """The setting by which a config asks for masks or keypoints, if it does."""
    for part in dicts_in([cfg.model, cfg.get("train_dataloader")]):
        for key in ("mask_head", "panoptic_head", "loss_mask", "loss_pose", "with_mask", "with_seg", "with_keypoints"):
            if part.get(key):
                return key
    return None


def refuse_beyond_boxes(cfg: Config) -> None:
    if key := beyond_boxes(cfg):
        raise MmsslError(f"mmssl labels boxes only, but this config needs masks or keypoints: it has `{key}`.")
