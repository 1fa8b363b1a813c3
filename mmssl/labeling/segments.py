"""What one teacher has predicted, by each image's content. Segments are added, and never changed or removed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from mmssl.io.digest import digest
from mmssl.io.records import Detections
from mmssl.labeling.arrays import packed, read_arrays, unpacked, write_arrays


@dataclass
class Seen:
    """An image's size and perceptual hash, and the teacher's own detections by the name of each view."""

    size_wh: tuple[int, int]
    thumbnail: np.ndarray
    views: dict[str, Detections]


class TeacherStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: list[Path] = []
        self._keys, self._owners = np.zeros(0, np.int64), np.zeros(0, np.int32)
        self._read = lru_cache(maxsize=16)(read_arrays)

    def refresh(self) -> None:
        """Take note of the segments that have been added since the last call."""
        keys, owners = [self._keys], [self._owners]
        for file in sorted(set(self.folder.glob("segment_*.npz")) - set(self._files)):
            if arrays := read_arrays(file, "keys"):
                keys.append(arrays["keys"])
                owners.append(np.full(len(keys[-1]), len(self._files), np.int32))
                self._files.append(file)
        if len(keys) > 1:
            order = (joined := np.concatenate(keys)).argsort()
            self._keys, self._owners = joined[order], np.concatenate(owners)[order]

    def find(self, keys: np.ndarray) -> dict[int, Seen]:
        """All that is stored of these images. What a damaged segment held is absent, and gets predicted again."""
        starts, ends = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))  # type: ignore[call-overload]
        found: dict[int, Seen] = {}
        for owner in sorted({owner for start, end in zip(starts, ends) for owner in self._owners[start:end].tolist()}):
            if (arrays := self._read(self._files[owner])) is None:
                continue
            rows = np.flatnonzero(np.isin(arrays["keys"], keys)[arrays["images"]])
            for image, view, detections in zip(arrays["images"][rows], arrays["views"][rows], unpacked(arrays, rows)):
                seen = Seen(tuple(arrays["sizes"][image].tolist()), arrays["thumbnails"][image], {})
                found.setdefault(int(arrays["keys"][image]), seen).views[str(arrays["names"][view])] = detections
        return found

    def append(self, images: dict[int, Seen]) -> None:
        if not images:
            return
        names = sorted({name for seen in images.values() for name in seen.views})
        rows = [(image, names.index(name)) for image, seen in enumerate(images.values()) for name in seen.views]
        arrays = {
            "keys": np.array(list(images), np.int64),
            "sizes": np.array([seen.size_wh for seen in images.values()], np.int32),
            "thumbnails": np.array([seen.thumbnail for seen in images.values()]),
            "names": np.array(names),
            **dict(zip(("images", "views"), np.array(rows, np.int32).T)),
            **packed([found for seen in images.values() for found in seen.views.values()]),
        }
        write_arrays(self.folder / f"segment_{digest([list(images), names, rows])}.npz", arrays)
