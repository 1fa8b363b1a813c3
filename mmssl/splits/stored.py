"""The parts that a run has given its labelled images, so that added images move none of the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from mmssl.io.digest import digest, image_key
from mmssl.io.records import Annotations
from mmssl.io.versioned import Damaged, read_versioned, write_versioned
from mmssl.splits.folds import assign_folds
from mmssl.splits.groups import Grouping


class Cuts(msgspec.Struct):
    """By a digest of each cut's settings, the part of each image's content key."""

    parts: dict[str, dict[str, int]] = {}

    @staticmethod
    def read(file: Path) -> Cuts:
        with suppress(Damaged):  # the same images are cut in the same way again
            return read_versioned(file, Cuts) or Cuts()
        return Cuts()

    def write(self, file: Path) -> None:
        write_versioned(file, Cuts(Cuts.read(file).parts | self.parts))

    def assign(self, what: object, labeled: Annotations, grouping: Grouping, shares: Sequence[float]) -> np.ndarray:
        """`assign_folds`, remembered. `what` tells this cut from the run's others."""
        known = self.parts.setdefault(digest([what, shares, grouping.fields, str(grouping.pattern)]), {})
        keys, copies = [], Counter[int]()
        for key in (image_key(image.path) for image in labeled.images):
            keys.append(str(key + copies[key]))  # equal files may lie in different parts
            copies[key] += 1
        fixed = np.array([known.get(key, -1) for key in keys])
        parts = assign_folds(labeled, grouping.of(labeled.images), shares, fixed)
        known.update(zip(keys, parts.tolist()))
        return parts
