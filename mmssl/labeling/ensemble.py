"""Several models at several sizes: from image files to fused detections."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from mmengine.config import Config

from mmssl.fusion.dispute import dispute
from mmssl.fusion.focus import focused
from mmssl.io.images import UnreadableImage, read_image
from mmssl.io.records import Detections, PoolImage
from mmssl.models.loading import load_detector
from mmssl.teachers.mmdet import Input, Predictor

Fusion = Callable[[Sequence[Detections], Sequence[float]], Detections]
IN_USE = "a copy of a labelled, hold-out or test image"


class Member(NamedTuple):
    cfg: Config
    checkpoint: str | Path
    digest: str
    weight: float = 1.0


class View(NamedTuple):
    member: int
    size: float
    flip: bool
    weight: float


@dataclass
class Outcome:
    """What is known about one image. `views` is by index into the ensemble's; `skipped` says why there are none."""

    image: PoolImage
    views: dict[int, Detections] = field(default_factory=dict)
    others: list[tuple[Detections, float]] = field(default_factory=list)  # further sources, with their weights
    size_wh: tuple[int, int] = (0, 0)
    skipped: str = ""
    passes: int = 0
    fused: Detections = field(default_factory=Detections)
    dispute: tuple[float, int] = (0.0, 0)


@dataclass
class Ensemble:
    """Fuses each member's sizes, then the members. Models load when the first image needs them.

    `views` come in the order in which screening wants them: the weightiest size of every member first.
    With a `focus`, a view's weight also depends on how large each box looks in it.
    """

    members: Sequence[Member]
    views: Sequence[View]
    fusion: Fusion
    batch_size: int
    max_boxes: int
    score_floor: float | None
    focus: float | None = None

    @cached_property
    def predictors(self) -> list[Predictor]:
        limits = dict(any_of_ours=True, max_boxes=self.max_boxes, score_floor=self.score_floor)
        return [Predictor(m.cfg, load_detector(m.cfg, m.checkpoint, **limits)) for m in self.members]  # type: ignore[arg-type]

    def run(self, outcomes: Iterable[Outcome], num_views: int, in_use: Container[str] = ()) -> Iterator[Outcome]:
        """Complete each outcome's first `num_views` views and fuse them, in order.

        While the models work on one chunk, threads decode the next and fuse the last.
        """
        with ThreadPoolExecutor(min(8, torch.get_num_threads() + 1)) as threads:

            def started() -> Iterator[tuple[list[Outcome], Iterator[dict[int, Input]]]]:
                for chunk in _chunks(outcomes, 2 * self.batch_size):
                    predictors = self.predictors
                    yield chunk, threads.map(lambda o, p=predictors: self._prepare(o, p, num_views, in_use), chunk)
                yield [], iter(())

            fusing: Iterator[Outcome] = iter(())
            for (chunk, preparing), _ in pairwise(started()):
                self._predict(chunk, list(preparing), num_views)
                yield from fusing
                fusing = threads.map(self._conclude, chunk)
            yield from fusing

    def _prepare(
        self, outcome: Outcome, predictors: list[Predictor], num_views: int, in_use: Container[str]
    ) -> dict[int, Input]:
        """Decode once; members with the same geometry also share each resized input."""
        missing = [index for index in range(num_views) if index not in outcome.views]
        if not missing:
            return {}
        if outcome.image.path in in_use:
            outcome.skipped = IN_USE
            return {}
        try:
            image = read_image(outcome.image.path)
        except UnreadableImage as error:
            outcome.skipped = str(error)
            return {}
        outcome.size_wh = image.shape[1], image.shape[0]
        if contradiction := _contradiction(outcome):
            outcome.skipped = contradiction
            return {}
        inputs, made = {}, {}
        for index in missing:
            view = self.views[index]
            predictor = predictors[view.member]
            key = predictor.geometry, predictor.colour_steps, view.size, view.flip
            if key not in made:
                made[key] = predictor.geometry.prepare(predictor.recolour(image), view.size, view.flip)
                if predictor.device.type == "cuda":
                    with torch.cuda.device(predictor.device):  # a new thread starts on the first GPU
                        made[key] = made[key]._replace(pixels=made[key].pixels.pin_memory())
            inputs[index] = made[key]
        return inputs

    def _predict(self, chunk: list[Outcome], inputs: list[dict[int, Input]], num_views: int) -> None:
        for index, view in enumerate(self.views[:num_views]):
            waiting = [(outcome, own[index]) for outcome, own in zip(chunk, inputs) if index in own]
            # An enlarged view gets smaller batches, so that it needs no more memory than the test size.
            growth = max(1, view.size**2) if isinstance(view.size, float) else 1
            batch_size = math.ceil(self.batch_size / growth)
            found = self.predictors[view.member].predict([item for _, item in waiting], batch_size)
            for (outcome, _), detections in zip(waiting, found):
                outcome.views[index] = detections
                outcome.passes += 1

    def fuse(self, outcome: Outcome, focus: float | None) -> tuple[Detections, list[Detections]]:
        """The fusion of all that is known about an image, and the last step's sources."""
        sources = list(outcome.others)
        for number, member in enumerate(self.members):
            if own := [index for index in sorted(outcome.views) if self.views[index].member == number]:
                found, weights = [outcome.views[i] for i in own], [self.views[i].weight for i in own]
                if focus:
                    zooms = [self.predictors[number].geometry.zoom(outcome.size_wh, self.views[i].size) for i in own]
                    found = focused(found, weights, zooms, focus)
                sources.append((self._fuse_sources(list(zip(found, weights))), member.weight))
        fused = self._fuse_sources(sources)
        if focus:  # the views' boxes differ a little in size, and so their shares may add up to more than 1
            fused = replace(fused, scores=fused.scores.clip(max=1))
        return fused[fused.scores >= (self.score_floor or 0)][: self.max_boxes], [found for found, _ in sources]

    def _conclude(self, outcome: Outcome) -> Outcome:
        if not outcome.skipped:
            outcome.fused, sources = self.fuse(outcome, self.focus)
            outcome.dispute = dispute(outcome.fused, sources if len(sources) > 1 else list(outcome.views.values()))
        return outcome

    def _fuse_sources(self, sources: list[tuple[Detections, float]]) -> Detections:
        if len(sources) == 1:
            return sources[0][0]
        return self.fusion([found for found, _ in sources], [weight for _, weight in sources])


def _contradiction(outcome: Outcome) -> str:
    stated = [outcome.image.fields.get(side) for side in ("width", "height")]
    try:
        if not all(stated) or [round(float(side)) for side in stated] == list(outcome.size_wh):  # type: ignore[arg-type]
            return ""
    except (TypeError, ValueError):
        return ""
    return "{}: its record says {}x{}, but the upright image is {}x{}.".format(
        outcome.image.path, *stated, *outcome.size_wh
    )


def _chunks(items: Iterable[Outcome], size: int) -> Iterator[list[Outcome]]:
    iterator = iter(items)
    while chunk := [item for _, item in zip(range(size), iterator)]:
        yield chunk
