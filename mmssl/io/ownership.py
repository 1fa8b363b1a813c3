"""Telling the files that we wrote from all others, which we never replace.

A file that users name, or may edit, ends with a seal: its checksum, as a line of spaces and tabs. JSON, HTML, Python
and pickle all pass over that line. It moves with the file, and any edit breaks it.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mmssl.errors import MmsslError
from mmssl.io.atomic import atomic_write

_SEAL_BYTES = 33


def _seal(file: BinaryIO, length: int) -> bytes:
    file.seek(0)
    checksum = 0
    for start in range(0, length, 2**20):
        checksum = zlib.crc32(file.read(min(2**20, length - start)), checksum)
    return f"{checksum:032b}\n".replace("0", " ").replace("1", "\t").encode()


@contextmanager
def sealed_write(path: str | Path) -> Iterator[BinaryIO]:
    """`atomic_write`, with the seal added."""
    with atomic_write(path) as file:
        yield file
        file.write(b"\n")
        file.write(_seal(file, file.tell()))


def is_sealed(path: str | Path) -> bool:
    if (length := os.path.getsize(path) - _SEAL_BYTES) < 0:
        return False
    with open(path, "rb") as file:
        return _seal(file, length) == file.read()


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[str | Path], remedy: str) -> None:
    """Raise if an output is one of the inputs, under any name or link."""
    present = [path for path in inputs if os.path.exists(path)]
    for output in filter(Path.exists, outputs):
        if any(output.samefile(path) for path in present):
            raise MmsslError(f"{output} is one of the inputs, and would be replaced. {remedy}")


def claim_output(path: str | Path, inputs: Iterable[str | Path] = (), remedy: str = "Name a new file.") -> None:
    """Raise unless `path` is free, or holds an earlier output of ours that is no input now."""
    path = Path(path)
    refuse_inputs([path], inputs, remedy)
    if path.is_dir():
        raise MmsslError(f"{path} is a folder. {remedy}")
    if path.exists() and not is_sealed(path):
        raise foreign_file(path, remedy)


def foreign_file(path: Path, remedy: str) -> MmsslError:
    return MmsslError(
        f"{path} exists, and mmssl did not write it or it has been edited, so it is not replaced. {remedy}"
    )
