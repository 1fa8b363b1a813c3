"""Write checkpoints that are whole or absent, and that torch's weights-only loader accepts."""

import warnings
from collections import OrderedDict, deque
from collections.abc import Mapping, Set
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from mmssl.io.atomic import atomic_write


class _NotPlainDataError(Exception):
    """Carries the name of a type that has no plain form."""


def write_checkpoint(path: str | Path, checkpoint: dict) -> None:
    """Save `checkpoint` atomically, as what `torch.load(weights_only=True)` accepts from torch 2.0 on.

    Tensors move to the CPU, NumPy values become Python's, paths become text, mappings become dicts, and sets and
    arrays become lists. An entry that holds anything else is left out with a warning, or silently if it is a function,
    such as the methods that schedulers keep among their state. Raises MmsslError if the file cannot be written.
    """
    content = _plain(checkpoint, "checkpoint")
    with atomic_write(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # After a failed write, torch fails again while it closes the archive.
            cause = error.__context__
            while cause is not None and not isinstance(cause, OSError):
                cause = cause.__context__
            if cause is None:
                raise
            raise cause from None


def _plain(value: Any, where: str) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().as_subclass(torch.Tensor)
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist(), where)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return _plain_mapping(value, where)
    if isinstance(value, tuple | list | Set | deque | range):
        elements = [_plain(element, f"{where}[{index}]") for index, element in enumerate(value)]
        return tuple(elements) if isinstance(value, tuple) else elements
    raise _NotPlainDataError(type(value).__name__)


def _plain_mapping(mapping: Mapping, where: str) -> dict:
    result: Any = OrderedDict() if isinstance(mapping, OrderedDict) else {}
    for key, value in mapping.items():
        try:
            result[_plain(key, where)] = _plain(value, f"{where}[{key!r}]")
        except _NotPlainDataError as error:
            if not callable(value):
                warnings.warn(f"{where}[{key!r}] is not saved: it holds a {error}, not plain data.", stacklevel=1)
    if isinstance(mapping, OrderedDict) and hasattr(mapping, "_metadata"):  # The versions of a state dict's modules.
        result._metadata = _plain(mapping._metadata, f"{where}._metadata")
    return result
