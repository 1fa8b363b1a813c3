"""A teacher is anything that turns images into detections."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from mmengine.config import Config
from torch import Tensor

from mmssl.errors import MmsslError
from mmssl.io.classes import name_key
from mmssl.io.files import listing
from mmssl.io.records import Detections
from mmssl.teachers.host import upload_image


class View(NamedTuple):
    """A whole `size` is the long side in pixels, and a float is a factor on the teacher's own test size."""

    size: float = 1.0
    flip: bool = False

    @property
    def name(self) -> str:
        return f"{self.size!r}{' mirrored' * self.flip}"


class _Decoded(NamedTuple):
    path: str
    pixels: np.ndarray


class Frame(_Decoded):
    """An image file with its BGR pixels."""

    @cached_property
    def features(self) -> dict[Hashable, list[Tensor]]:
        """What one teacher has left for the others."""
        return {}

    @cached_property
    def uploaded(self) -> Tensor:
        """The one copy on the device, which all teachers and views share."""
        return upload_image(self.pixels)


class Limits(NamedTuple):
    """A teacher gives up to `max_boxes` a view, down to `score_floor`; None keeps its own floor.

    `crowd` is the number of objects that an image may hold.
    """

    max_boxes: int = 0
    score_floor: float | None = None
    crowd: int = 0


class Teacher(Protocol):
    """It owns resizing, batching, NMS and the copy back to the host, and loads its model when that is first needed."""

    classes: tuple[str, ...]  # that its labels index
    digest: str  # of its weights, model settings and preprocessing
    resizes: bool  # whether it takes other views than `View()`
    mirrors: bool  # whether it has learnt from mirrored images

    def predict(self, frames: Sequence[Frame], views: Sequence[View]) -> Sequence[Sequence[Detections]]:
        """Per frame and view, detections in the frame's pixels. Reading them, in any thread, may wait for a GPU."""

    def zoom(self, size_wh: tuple[int, int], view: View) -> float:
        """Input pixels per image pixel."""

    def describe(self) -> str:
        """How it runs: which speed-ups are on."""


@dataclass(frozen=True)
class TeacherSpec:
    """All that it takes to open a teacher.

    Args:
        cfg: Its detector's config; None for a model of `transformers`.
        checkpoint: Its weights, or the folder of a `transformers` model; None while it has yet to be trained.
        classes: Its own names, in the order of its labels.
        renames: Of those, to the run's.
        weight: Its share in the fusion; None if that is to be fitted on the hold-out.
    """

    cfg: Config | None
    checkpoint: Path | None
    classes: tuple[str, ...]
    name: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)
    weight: float | None = 1.0

    @property
    def short_name(self) -> str:
        return self.name if "://" in self.name else Path(self.name).name

    def labels_in(self, classes: Sequence[str]) -> np.ndarray:
        """For each of its labels, the run's label of the same name, or -1."""
        own, run = set(map(name_key, self.classes)), {name_key(name): label for label, name in enumerate(classes)}
        renames = {name_key(old): name_key(new) for old, new in self.renames.items()}
        labels = np.array([run.get(renames.get(key, key), -1) for key in map(name_key, self.classes)], np.int64)
        if wrong := [
            f"{a} to {b}" for a, b in self.renames.items() if name_key(a) not in own or name_key(b) not in run
        ]:
            fault = f"cannot rename {listing(wrong)}"
        elif (labels < 0).all():
            fault = "knows none of the run's classes. Rename its own with the teacher's `classes`, or --class-map"
        else:
            return labels
        raise MmsslError(f"{self.name} {fault}. It has {listing(self.classes)}; the run has {listing(classes)}.")
