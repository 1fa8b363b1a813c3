"""Files of NumPy arrays that hold many images' detections."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmssl.io.atomic import atomic_write
from mmssl.io.files import patiently
from mmssl.io.records import Detections

Arrays = dict[str, np.ndarray]


def write_arrays(file: Path, arrays: Arrays) -> None:
    with atomic_write(file) as out:
        np.savez(out, **arrays)  # type: ignore[arg-type]


def read_arrays(file: Path, *names: str) -> Arrays | None:
    """The named arrays, or all. None if the file is absent or damaged, and so has to be made again."""

    def read() -> Arrays:
        with open(file, "rb") as opened, np.load(opened) as arrays:
            return {name: arrays[name] for name in names or arrays.files}

    try:
        return patiently(read)
    except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError, KeyError):
        return None


def packed(parts: Sequence[Detections]) -> Arrays:
    """`counts` cuts the other arrays into the parts again."""
    whole = Detections.join(parts)
    return {
        "counts": np.array(list(map(len, parts)), np.int32),
        "boxes": whole.boxes.astype(np.float32),
        "scores": whole.scores.astype(np.float32),
        "labels": whole.labels.astype(np.int16),
    }


def unpacked(arrays: Arrays, rows: np.ndarray) -> Iterator[Detections]:
    ends = arrays["counts"].cumsum()[rows]
    for start, end in zip((ends - arrays["counts"][rows]).tolist(), ends.tolist()):
        boxes, scores, labels = (arrays[name][start:end] for name in ("boxes", "scores", "labels"))
        yield Detections(boxes, scores, labels.astype(np.int64))
