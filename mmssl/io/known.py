"""Recognising an image that is already in use, also as a renamed, resized or re-encoded copy.

An image's perceptual hash is its thumbnail: 32 x 32 grey cells. Copies agree in every cell, within a margin that grows
with the contrast around it, since resizing moves edges a little. Images whose thumbnails agree are then compared in
the same way on a finer grid, which tells apart pictures from a fixed camera that differ in one small object.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mmssl.io.digest import digest
from mmssl.io.images import UnreadableImage, image_size, read_image
from mmssl.jit import compiled

SIDE = 32
_FINEST_SIDE, _FINE_CELL = 256, 8  # a cell of the finer grid is at least a JPEG's block
_LEVELS, _CONTRAST_SHARE = 6.0, 0.5  # the margin: this many grey levels, and this share of the contrast around


def thumbnail(image: np.ndarray, size_wh: tuple[int, int] = (SIDE, SIDE)) -> np.ndarray:
    """Of a BGR image."""
    return cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), size_wh, interpolation=cv2.INTER_AREA)


def _fine_grid(size_wh: ArrayLike) -> np.ndarray:
    return (np.asarray(size_wh) // _FINE_CELL).clip(max=_FINEST_SIDE)


def fine_thumbnail(image: np.ndarray) -> np.ndarray:
    width, height = _fine_grid(image.shape[1::-1]).clip(min=SIDE).tolist()
    return thumbnail(image, (width, height))


def read_thumbnail(path: str, size_wh: tuple[int, int] = (SIDE, SIDE)) -> np.ndarray:
    room = min(side / cells for side, cells in zip(image_size(path), size_wh))
    return thumbnail(read_image(path, next((factor for factor in (8, 4, 2) if room >= 8 * factor), 1)), size_wh)


@lru_cache(maxsize=4096)
def _remembered(path: str, modified: int, size_wh: tuple[int, int]) -> np.ndarray:
    return read_thumbnail(path, size_wh)


@compiled
def _agreeing(known: np.ndarray, cells: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """The rows of `known` that lie within the margin of every cell."""
    rows = np.ones(len(known), np.bool_)
    for row in range(len(known)):
        for cell in range(len(cells)):
            if abs(np.float32(known[row, cell]) - np.float32(cells[cell])) > margins[cell]:
                rows[row] = False
                break
    return np.flatnonzero(rows)


def _margins(cells: np.ndarray) -> np.ndarray:
    contrast = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return (_LEVELS + _CONTRAST_SHARE * contrast).astype(np.float32).ravel()


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two thumbnails of one size show the same."""
    return bool(len(_agreeing(second.reshape(1, -1), first.ravel(), _margins(first))))


class KnownImages:
    """`path in known` tells whether that file is one of these images, or a copy of one.

    Without `thumbnails`, which then has a row for each path, the images are decoded and must be readable.
    """

    def __init__(self, paths: Iterable[str] = (), thumbnails: np.ndarray | None = None) -> None:
        self.listed = list(paths)
        self.paths = set(self.listed)
        if thumbnails is None:
            with ThreadPoolExecutor() as threads:
                thumbnails = np.array(list(threads.map(read_thumbnail, self.listed)), np.uint8)
        self.thumbnails = thumbnails.reshape(-1, SIDE, SIDE)

    @staticmethod
    def join(parts: Iterable[KnownImages]) -> KnownImages:
        rows = {path: cells for part in parts for path, cells in zip(part.listed, part.thumbnails)}
        return KnownImages(rows, np.array(list(rows.values()), np.uint8))

    def only(self, paths: Iterable[str]) -> KnownImages:
        """Some of these images, without decoding them again."""
        paths, row = list(paths), {path: number for number, path in enumerate(self.listed)}
        return KnownImages(paths, self.thumbnails[[row[path] for path in paths]])

    @cached_property
    def digest(self) -> str:
        return digest(self.thumbnails.sum((1, 2)).tolist())

    @cached_property
    def _by_brightness(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        means = self.thumbnails.mean((1, 2))
        order = means.argsort()
        return order, means[order], self.thumbnails[order].reshape(-1, SIDE * SIDE)

    def __contains__(self, path: object) -> bool:
        try:
            return self.holds(str(path), read_thumbnail(str(path)))
        except UnreadableImage:
            return False  # whoever decodes it will say what is wrong

    def holds(self, path: str, cells: np.ndarray) -> bool:
        """The same, for an image whose thumbnail is at hand."""
        order, means, known = self._by_brightness
        low, high = np.searchsorted(means, cells.mean() + np.array([-_LEVELS, _LEVELS]))
        rows = order[low + _agreeing(known[low:high], cells.ravel(), _margins(cells))]
        return any(_agree_closely(path, self.listed[row]) for row in rows)

    def among(self, others: KnownImages) -> np.ndarray:
        """Which of these images are also in `others`."""
        return np.array([others.holds(path, cells) for path, cells in zip(self.listed, self.thumbnails)], bool)


def _agree_closely(*paths: str) -> bool:
    """Where a file is gone, the thumbnails' word stands."""
    try:
        width, height = _fine_grid(np.min(list(map(image_size, paths)), 0)).tolist()
        if paths[0] == paths[1] or min(width, height) <= SIDE:
            return True
        first, second = (_remembered(path, os.stat(path).st_mtime_ns, (width, height)) for path in paths)
    except UnreadableImage:
        return True
    return agree(first, second)
