"""From a checkpoint's name to a file on this machine."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import urlparse

import torch

from mmssl.errors import MmsslError

HUB = "hf://"


def hub_name(name: str) -> tuple[str, str | None]:
    """The repository and the revision in `hf://OWNER/MODEL[@REVISION]`."""
    repository, _, revision = name.removeprefix(HUB).partition("@")
    return repository, revision or None


def hub_file(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository, revision = hub_name(name)
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the client's errors share no base class
        reason = str(error).strip().partition("\n")[0]
        raise MmsslError(f"Cannot download {file} of {name}: {reason} A local copy can take its place.") from error


def download(url: str, folder: str | None = None, progress: bool = True) -> Path:
    file = Path(folder or Path(torch.hub.get_dir(), "checkpoints"), Path(urlparse(url).path).name)
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(file), progress=progress)
        except OSError as error:
            raise MmsslError(f"Cannot download {url}: {error}. Save it as {file} by other means.") from error
    return file


def checkpoint_file(name: str | Path) -> Path:
    """A path, a web address, or the `model.safetensors` of a model on the hub."""
    name = os.fspath(name)
    if name.startswith(HUB):
        return hub_file(name, "model.safetensors")
    if name.startswith(("http://", "https://")):
        return download(name)
    if not (file := Path(name).expanduser()).is_file():
        raise MmsslError(f"There is no checkpoint at {name}.")
    return file
