"""MMEngine unpickles checkpoints freely on old torch, fails on torch >= 2.6, and overwrites them in place."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from mmengine.runner import checkpoint as stock
from mmengine.runner import runner as stock_runner

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.checkpoints.writing import write_checkpoint
from mmssl.errors import MmsslError


def _load_file(filename: str, map_location: Any = None) -> dict:
    checkpoint = read_checkpoint(os.path.expanduser(filename), map_location or "cpu")
    if isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"].pop("config", None)  # `Runner.resume` would execute it
    return checkpoint


def _load_url(url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True) -> dict:
    file = Path(model_dir or Path(torch.hub.get_dir(), "checkpoints"), Path(urlparse(url).path).name)
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(file), progress=progress)
        except OSError as error:
            raise MmsslError(f"Cannot download {url}: {error}. Save it as {file} by other means.") from error
    return _load_file(str(file), map_location)


def _load_from_hub(filename: str, map_location: Any = None) -> dict:
    from huggingface_hub import hf_hub_download

    try:
        return _load_file(hf_hub_download(filename.removeprefix("hf://"), "model.safetensors"), map_location)
    except OSError as error:
        raise MmsslError(f"Cannot download {filename}: {error} A local file can take its place.") from error


def _save(checkpoint: dict, filename: str, **backend: Any) -> None:
    checkpoint.get("message_hub", {}).update(log_scalars={})  # these are pickled objects
    write_checkpoint(filename, checkpoint)


def use_safe_checkpoints() -> None:
    """From now on MMEngine reads checkpoints without running their code, and writes them atomically.

    It also learns `hf://OWNER/MODEL`, for pretrained backbones.
    """
    stock.CheckpointLoader.register_scheme("", _load_file, force=True)
    stock.CheckpointLoader.register_scheme("hf://", _load_from_hub, force=True)
    stock.load_url = _load_url
    stock_runner.save_checkpoint = _save
