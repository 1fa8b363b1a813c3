"""Holding images back for a few chunks, until others of their shape fill a batch."""

from __future__ import annotations

import math
from typing import Generic, TypeVar

from mmssl.teachers.base import Frame

T = TypeVar("T")
_PATIENCE = 3  # chunks, which bounds the memory
_STEPS = 16  # for each factor of e in the aspect ratio; images that near mostly get the same padded shape


class ShapeGroups(Generic[T]):
    def __init__(self, batch_size: int) -> None:
        self.batch_size, self._chunks = batch_size, 0
        self._groups: dict[int, tuple[int, list[tuple[T, Frame]]]] = {}  # each with the chunk that began it

    def exchange(self, chunk: list[tuple[T, Frame]]) -> list[tuple[T, Frame]]:
        """Take a chunk, and give the groups that fill a batch or have waited long enough."""
        self._chunks += 1
        for item, frame in chunk:
            aspect = round(_STEPS * math.log(frame.pixels.shape[1] / frame.pixels.shape[0]))
            self._groups.setdefault(aspect, (self._chunks, []))[1].append((item, frame))
        due = [
            aspect
            for aspect, (began, group) in self._groups.items()
            if len(group) >= self.batch_size or self._chunks - began >= _PATIENCE
        ]
        return [pair for aspect in due for pair in self._groups.pop(aspect)[1]]

    def rest(self) -> list[tuple[T, Frame]]:
        return [pair for aspect in list(self._groups) for pair in self._groups.pop(aspect)[1]]
