"""What files are read into: boxes are `xyxy` in the upright image's pixels, classes are indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

Id = int | str


@dataclass(frozen=True)
class Detections:
    """One image's predictions: `boxes` (n, 4), `scores` (n,) and `labels` (n,)."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: np.ndarray | slice) -> Detections:
        return Detections(self.boxes[index], self.scores[index], self.labels[index])

    @staticmethod
    def join(parts: Sequence[Detections]) -> Detections:
        if not parts:
            return Detections()
        return Detections(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )


@dataclass
class LabeledImage:
    """An image with its boxes.

    `ignore` marks crowd, ignored and uncertain boxes. Only pseudo-labels have `scores`, and only soft ones
    have `chances` of being right.
    `path` opens the image, while `file_name` is the user's own spelling, for output.
    `fields` holds the record's other entries, such as tags and groups.
    `extras` are what its own data set hands to the pipeline besides, with those of each box under `instances`.
    """

    id: Id
    path: str
    file_name: str
    width: int
    height: int
    boxes: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray
    scores: np.ndarray | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    chances: np.ndarray | None = None


@dataclass
class Annotations:
    """Labelled images. `category_ids[i]` is the user's id of `classes[i]`.

    `repairs` counts what reading mended, by description.
    """

    classes: tuple[str, ...]
    category_ids: tuple[Id, ...]
    images: list[LabeledImage]
    repairs: dict[str, int] = field(default_factory=dict)

    def subset(self, mask: np.ndarray | Sequence[bool]) -> Annotations:
        return replace(self, images=[image for image, kept in zip(self.images, mask) if kept])

    @property
    def crowd(self) -> int:
        """A generous guess at the most objects in any such image."""
        return 2 * max((len(image.labels) for image in self.images), default=0)

    def box_counts(self) -> np.ndarray:
        """Boxes per class, without the ignored ones."""
        labels = [image.labels[~image.ignore] for image in self.images]
        return np.bincount(np.concatenate([np.zeros(0, np.int64), *labels]), minlength=len(self.classes))


class PoolImage(NamedTuple):
    """An unlabelled image. `fields` holds the rest of its record, stated sizes included."""

    id: Id
    path: str
    file_name: str
    fields: dict[str, Any]
