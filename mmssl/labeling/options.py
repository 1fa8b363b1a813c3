"""The settings of a labelling, checked, and with every default filled in."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from mmssl.errors import MmsslError, refuse_unknown
from mmssl.io.digest import file_digest
from mmssl.plan import Count, Positive, checked
from mmssl.registry import TASK_UTILS
from mmssl.selection.thresholds import ClassThresholdFilter

DEFAULT_VIEWS = dict(sizes=[0.5, 0.71, 1.0, 1.41, 2.0], size_weights=[1, 2, 3, 2, 1], focus=True)
# A run that continues another leaves out the smallest and the largest, which take over half of the time.
CYCLE_VIEWS = dict(sizes=[0.71, 1.0, 1.41], size_weights=[2, 3, 2], focus=True)
SCORE_FLOOR = 0.01
REVIEW_IMAGES = 100


class Outside(msgspec.Struct):
    """COCO results from any model, with the labelled set's category ids.

    Args:
        results: For the pool.
        holdout: The same model's results for the hold-out, so that precision is measured on the whole fusion.
        weight: Beside 1 for each teacher.
    """

    results: str
    holdout: str | None = None
    weight: Positive = 1.0


class LabelingOptions(msgspec.Struct):
    """See `docs/settings.md`."""

    sizes: list[int | float]
    size_weights: list[Positive]
    focus: bool
    flip: bool | None = None
    fusion: dict[str, Any] = {}
    filter: dict[str, Any] = {}
    outside: list[Any] = []
    screen: bool = True
    soft: bool = False
    prune: bool = False
    batch_size: Count = 8
    review_images: Count = REVIEW_IMAGES

    @staticmethod
    def of(settings: dict[str, Any] | None, default_views: dict[str, Any] = DEFAULT_VIEWS) -> LabelingOptions:
        given = {
            k: v for k, v in (settings or {}).items() if v is not None and k not in ("type", "priority", "_scope_")
        }
        for key in ("sizes", "size_weights", "outside"):
            if key in given and not isinstance(given[key], list | tuple):
                given[key] = [given[key]]
        if "sizes" in given:
            default_views = {**default_views, "size_weights": [1] * len(given["sizes"]), "prune": False}
        if "size_weights" in given:
            default_views = {**default_views, "focus": False}
        return checked(default_views | given, LabelingOptions, "rpg")

    def __post_init__(self) -> None:
        if not self.sizes or len(self.sizes) != len(self.size_weights):
            raise MmsslError(f"rpg needs sizes with a weight each, not {self.sizes} with {self.size_weights}.")
        if any((size < 8) if isinstance(size, int) else not 0 < size <= 8 for size in self.sizes):
            raise MmsslError(f"Give rpg.sizes as pixels, such as 640, or as factors, such as 1.0; not {self.sizes}.")
        self.focus = self.focus and len(self.sizes) > 1
        entries = [{"results": entry} if isinstance(entry, str) else entry for entry in self.outside]
        self.outside = [checked(entry, Outside, "rpg.outside") for entry in entries]
        self.fusion = _with_defaults({"type": "mmssl.WeightedBoxesFusion", **self.fusion}, "rpg.fusion")
        self.filter = _with_defaults({"type": "mmssl.ClassThresholdFilter", **self.filter}, "rpg.filter")
        self.build_fusion()
        self.build_filter()

    def build_fusion(self) -> Any:
        return _build(self.fusion)

    def build_filter(self) -> ClassThresholdFilter:
        return _build(self.filter)

    def score_floor(self, classes: Sequence[str]) -> float:
        """Weaker boxes cost time and disk, and hardly move a fused score."""
        return min(SCORE_FLOOR, float(np.nanmin(self.build_filter().given(classes)[:2], initial=1)) / 2)

    def outside_digests(self) -> list[Any]:
        return [[file_digest(s.results), s.holdout and file_digest(s.holdout), s.weight] for s in self.outside]

    def shaping(self) -> list[Any]:
        """All that has a part in the labels."""
        views = [self.sizes, self.size_weights, self.focus, self.flip]
        return [*views, self.fusion, self.filter, self.outside_digests(), self.screen, self.soft, self.prune]


def _kind(settings: dict[str, Any]) -> Any:
    return TASK_UTILS.get(settings["type"]) if isinstance(settings["type"], str) else settings["type"]


def _with_defaults(settings: dict[str, Any], where: str) -> dict[str, Any]:
    if (kind := _kind(settings)) is None:
        raise MmsslError(f"{where} has the unknown type {settings['type']!r}.")
    parameters = inspect.signature(kind).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        refuse_unknown(settings.keys() - {"type"}, list(parameters), where)
    return {name: own.default for name, own in parameters.items() if own.default is not own.empty} | settings


def _build(settings: dict[str, Any]) -> Any:
    return _kind(settings)(**{key: copy.deepcopy(value) for key, value in settings.items() if key != "type"})
