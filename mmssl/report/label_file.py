"""A quick look into the COCO files that a round wrote.

The page shows a few dozen of what may be 100,000 images. `read_annotations` would check and build them all, which
takes many times longer than the whole report.
"""

from __future__ import annotations

from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from mmssl.io.boxes import xywh_to_xyxy
from mmssl.io.files import invalid_json, reading
from mmssl.io.paths import path_from_text
from mmssl.io.records import Id, LabeledImage


class _Category(msgspec.Struct):
    id: int | str


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: int
    height: int


class _Box(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: msgspec.Raw
    iscrowd: int
    score: float


class _File(msgspec.Struct):
    categories: list[_Category]
    images: list[_Image]
    annotations: list[_Box]


class LabelFile:
    """`owners`, `labels`, `scores` and `uncertain` have a row for each box. Owners are positions in `images`."""

    def __init__(self, path: Path) -> None:
        try:
            with reading(path):
                content = msgspec.json.decode(path.read_bytes(), type=_File)
            self.images, self._boxes = content.images, content.annotations
            self.owners = self._positions("image_id", [image.id for image in content.images])
            self.labels = self._positions("category_id", [category.id for category in content.categories])
        except (msgspec.DecodeError, KeyError) as error:
            raise invalid_json(path, error) from error
        self.scores = np.fromiter(map(attrgetter("score"), self._boxes), np.float64)
        self.uncertain = np.fromiter(map(attrgetter("iscrowd"), self._boxes), bool)

    def _positions(self, key: str, ids: list[Id]) -> np.ndarray:
        position = {id_: number for number, id_ in enumerate(ids)}
        return np.fromiter(map(position.__getitem__, map(attrgetter(key), self._boxes)), np.int64)

    def boxes(self, rows: np.ndarray | list[int]) -> np.ndarray:
        return xywh_to_xyxy([msgspec.json.decode(self._boxes[row].bbox) for row in rows])

    def image(self, position: int) -> LabeledImage:
        """With its boxes from the highest score down."""
        record, rows = self.images[position], np.flatnonzero(self.owners == position)
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        return LabeledImage(
            *(record.id, path_from_text(record.file_name), Path(record.file_name).name, record.width, record.height),
            *(self.boxes(rows), self.labels[rows], self.uncertain[rows], self.scores[rows]),
        )
