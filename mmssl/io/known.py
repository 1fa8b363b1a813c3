"""Recognising an image that is already in use, under its own name or as a copy."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any


class KnownImages:
    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.paths = set(paths)
        self._by_size: dict[int, list[str]] = defaultdict(list)
        for path in self.paths:
            self._by_size[os.path.getsize(path)].append(path)

    def __contains__(self, path: Any) -> bool:
        try:
            alike = self._by_size.get(os.path.getsize(path), ())
            return any(filecmp.cmp(path, other, shallow=False) for other in alike)
        except OSError:
            return False  # whoever decodes it will say what is wrong
