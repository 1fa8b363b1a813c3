"""MMEngine unpickles checkpoints freely on old torch, fails on torch >= 2.6, and overwrites them in place."""

import os
from typing import Any

from mmengine.runner import checkpoint as stock
from mmengine.runner import runner as stock_runner

from mmssl.checkpoints.fetching import checkpoint_file, download
from mmssl.checkpoints.reading import read_checkpoint
from mmssl.checkpoints.writing import write_checkpoint


def _load_file(filename: str, map_location: Any = None) -> dict:
    checkpoint = read_checkpoint(os.path.expanduser(filename), map_location or "cpu")
    if isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"].pop("config", None)  # `Runner.resume` would execute it
    return checkpoint


def _load_url(url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True) -> dict:
    return _load_file(str(download(url, model_dir, progress)), map_location)


def _load_from_hub(filename: str, map_location: Any = None) -> dict:
    return _load_file(str(checkpoint_file(filename)), map_location)


def _save(checkpoint: dict, filename: str, **backend: Any) -> None:
    checkpoint.get("message_hub", {}).update(log_scalars={})  # these are pickled objects
    write_checkpoint(filename, checkpoint)


def use_safe_checkpoints() -> None:
    """From now on MMEngine reads checkpoints without running their code, and writes them atomically.

    It also learns `hf://OWNER/MODEL[@REVISION]`, for pretrained backbones.
    """
    stock.CheckpointLoader.register_scheme("", _load_file, force=True)
    stock.CheckpointLoader.register_scheme("hf://", _load_from_hub, force=True)
    stock.load_url = _load_url
    stock_runner.save_checkpoint = _save
