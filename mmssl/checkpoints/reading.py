"""Open a checkpoint from any source without running code from it."""

import errno
import tarfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from mmssl.checkpoints import unpickling
from mmssl.errors import MmsslError

_ZIP_SIGNATURE = b"PK\x03\x04"
_SAVE_AGAIN = "If you trust it, load it yourself and save its state dict with torch.save."


def read_checkpoint(path: str | Path, map_location: str | torch.device = "cpu") -> dict:
    """Return the dictionary in a `torch.save` file (zip or legacy format), or the tensors of a .safetensors file.

    Tensors, Python's plain data and NumPy's numbers and text come back whole; parameters become tensors, and
    ConfigDicts and defaultdicts become dicts. Any other object is an inert `unpickling.StandIn`.
    Raises MmsslError if the file is missing, cut off, of another kind, or in a format that cannot be read safely.
    """
    path = Path(path)
    try:
        with open(path, "rb") as file:
            content = _read(path, file, map_location)
    except OSError as error:
        raise MmsslError(f"Cannot open the checkpoint {path}: {error.strerror or error}. Check the path.") from error
    if not isinstance(content, dict):
        found = content.origin if isinstance(content, unpickling.StandIn) else type(content).__name__
        raise MmsslError(f"{path} holds a {found}, where a dictionary of weights was expected. {_SAVE_AGAIN}")
    return content


def is_readable(path: Path) -> bool:
    try:
        return bool(read_checkpoint(path))
    except MmsslError as error:
        if isinstance(error.__cause__, OSError) and error.__cause__.errno not in (errno.ENOENT, errno.EINVAL):
            raise  # a file that cannot be opened now may be sound
        return False


def _read(path: Path, file: BinaryIO, map_location: str | torch.device) -> Any:
    try:
        if path.suffix == ".safetensors":
            return _read_safetensors(path, map_location)
        if unsafe := _unsafe_format(file):
            raise MmsslError(
                f"{path} is a {unsafe} archive, which cannot be loaded safely; a file from torch.save was expected. "
                + _SAVE_AGAIN
            )
        file.seek(0)
        return torch.load(file, map_location, pickle_module=unpickling, weights_only=False)
    except MmsslError:
        raise
    except Exception as error:  # Damaged pickles fail with nearly every type of exception.
        reason = str(error).partition("\n")[0].partition(". ")[0][:200] or type(error).__name__
        raise MmsslError(
            f"{path} is cut off, damaged or not a checkpoint ({reason}). A whole PyTorch or .safetensors file was "
            "expected: check the path, or copy the file again."
        ) from error


def _unsafe_format(file: BinaryIO) -> str | None:
    """Name the formats that `torch.load` hands to unsafe loaders. Asks the parsers that torch asks, so both agree."""
    is_zip = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    file.seek(0)
    if is_zip:
        return "TorchScript" if "constants.pkl" in torch._C.PyTorchFileReader(file).get_all_records() else None
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            if archive.next() is None:
                raise ValueError("it starts with zeros")
            return "tar"
    except tarfile.TarError:
        return None


def _read_safetensors(path: Path, map_location: str | torch.device) -> dict:
    try:
        from safetensors.torch import load_file
    except ImportError as error:
        raise MmsslError(f"Reading {path} needs the safetensors package: pip install safetensors") from error
    return load_file(path, device=str(map_location))
