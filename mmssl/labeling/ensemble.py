"""Several teachers at several sizes: from image files to fused detections."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from mmssl.fusion.dispute import dispute
from mmssl.fusion.focus import focused
from mmssl.io.images import UnreadableImage, read_image
from mmssl.io.known import KnownImages, read_thumbnail, thumbnail
from mmssl.io.records import Detections, PoolImage
from mmssl.labeling.grouping import ShapeGroups
from mmssl.labeling.segments import Seen, TeacherStore
from mmssl.teachers.base import Frame, Teacher, View
from mmssl.teachers.host import thread_count, worked_ahead

Fusion = Callable[[Sequence[Detections], Sequence[float]], Detections]
IN_USE = "a copy of a labelled, hold-out or test image"


class Voter(NamedTuple):
    """A teacher in a run. `labels` has the run's label for each of its own, or -1."""

    teacher: Teacher
    labels: np.ndarray
    weight: float
    store: TeacherStore


class Pass(NamedTuple):
    """One voter, by its place among them, on one view."""

    voter: int
    view: View
    weight: float


class Source(NamedTuple):
    """One vote in an image's fusion. `known` marks the classes that it votes on."""

    found: Detections
    weight: float
    known: np.ndarray


@dataclass
class ImagePredictions:
    """What is known about one image. `skipped` says why it has no detections.

    `passes` has the teachers' own labels, by index into the ensemble's passes, and `fresh` those not stored yet.
    `queued` has passes that a device may still be working on.
    """

    image: PoolImage
    key: int = 0
    passes: dict[int, Detections] = field(default_factory=dict)
    fresh: list[int] = field(default_factory=list)
    queued: list[tuple[Sequence[int], Sequence[Detections]]] = field(default_factory=list)
    others: list[tuple[Detections, float]] = field(default_factory=list)  # further sources, with their weights
    size_wh: tuple[int, int] = (0, 0)
    thumbnail: np.ndarray | None = None
    skipped: str = ""
    fused: Detections = field(default_factory=Detections)
    dispute: tuple[float, int] = (0.0, 0)


@dataclass
class Ensemble:
    """Fuses each teacher's sizes, then the teachers.

    `passes` come in the order in which screening wants them: the weightiest size of every teacher first.
    With a `focus`, a view's weight also depends on how large each box looks in it.
    """

    voters: Sequence[Voter]
    passes: Sequence[Pass]
    fusion: Fusion
    num_classes: int
    chunk_size: int
    max_boxes: int
    score_floor: float | None
    upright: bool = True
    focus: float | None = None

    def recall(self, images: list[ImagePredictions], views_done: int) -> None:
        """Fill in those of the first passes that the teachers' stores have."""
        keys = np.array([image.key for image in images], np.int64)
        for number, voter in enumerate(self.voters):
            stored = voter.store.find(keys)
            own = [(i, one.view.name) for i, one in enumerate(self.passes[:views_done]) if one.voter == number]
            for image in images:
                if seen := stored.get(image.key):
                    image.size_wh, image.thumbnail = seen.size_wh, seen.thumbnail
                    image.passes.update({index: seen.views[name] for index, name in own if name in seen.views})

    def remember(self, images: list[ImagePredictions]) -> None:
        for number, voter in enumerate(self.voters):
            fresh = {}
            for image in images:
                own = [index for index in image.fresh if self.passes[index].voter == number]
                if own and image.key and image.thumbnail is not None:
                    views = {self.passes[index].view.name: image.passes[index] for index in own}
                    fresh[image.key] = Seen(image.size_wh, image.thumbnail, views)
            voter.store.append(fresh)

    def run(
        self, images: Iterable[ImagePredictions], views_done: int, in_use: KnownImages | None = None
    ) -> Iterator[ImagePredictions]:
        """Complete each image's first `views_done` passes and fuse them, in order.

        This thread only gives the device its work. Others decode the next chunk, and await and fuse the last.
        """
        groups = ShapeGroups[ImagePredictions](self.chunk_size // 2)
        order, fusing = deque[ImagePredictions](), dict[int, Future[ImagePredictions]]()

        def finished() -> Iterator[ImagePredictions]:
            while order and id(order[0]) in fusing:
                yield fusing.pop(id(order.popleft())).result()

        decoded = worked_ahead(lambda image: self._admit(image, views_done, in_use), images, self.chunk_size)
        with ThreadPoolExecutor(thread_count()) as threads:
            for chunk in chain(decoded, [[]]):
                ready = groups.exchange([(image, frame) for image, frame in chunk if frame]) if chunk else groups.rest()
                self._predict(ready, views_done)
                yield from finished()
                order.extend(image for image, _ in chunk)
                for image in [image for image, frame in chunk if not frame] + [image for image, _ in ready]:
                    fusing[id(image)] = threads.submit(self._conclude, image)
            yield from finished()

    def _admit(self, image: ImagePredictions, views_done: int, in_use: KnownImages | None) -> Frame | None:
        """Decide whether the image is skipped, and decode it if a pass is missing."""
        path, frame = image.image.path, None
        if len(image.passes) < views_done:
            try:
                frame = Frame(path, read_image(path, upright=self.upright))
                image.thumbnail = thumbnail(frame.pixels) if self.upright else read_thumbnail(path)
            except UnreadableImage as error:
                image.skipped = str(error)
                return None
            image.size_wh = frame.pixels.shape[1], frame.pixels.shape[0]
        assert image.thumbnail is not None
        image.skipped = IN_USE if in_use and in_use.holds(path, image.thumbnail) else _contradiction(image)
        return None if image.skipped else frame

    def _predict(self, chunk: list[tuple[ImagePredictions, Frame]], views_done: int) -> None:
        for number, voter in enumerate(self.voters):
            own = [index for index, one in enumerate(self.passes[:views_done]) if one.voter == number]
            waiting = defaultdict(list)
            for image, frame in chunk:
                if missing := tuple(index for index in own if index not in image.passes):
                    waiting[missing].append((image, frame))
            for missing, group in waiting.items():
                found = voter.teacher.predict([frame for _, frame in group], [self.passes[i].view for i in missing])
                for (image, _), views in zip(group, found):
                    image.queued.append((missing, views))

    @cached_property
    def known(self) -> np.ndarray:
        """(voters, classes): what each votes on."""
        return np.array([np.isin(np.arange(self.num_classes), voter.labels) for voter in self.voters])

    def _view(self, image: ImagePredictions, index: int) -> Detections:
        """A pass's detections of the run's classes, under the run's labels."""
        found = image.passes[index]
        labels = self.voters[self.passes[index].voter].labels[found.labels]
        return replace(found, labels=labels)[labels >= 0]

    def fuse(self, image: ImagePredictions, focus: float | None) -> tuple[Detections, list[Source]]:
        """The fusion of all that is known about an image, and the last step's sources."""
        sources = [Source(found, weight, np.ones(self.num_classes, bool)) for found, weight in image.others]
        for number, voter in enumerate(self.voters):
            own = [index for index in sorted(image.passes) if self.passes[index].voter == number]
            if own and voter.weight:
                found, weights = [self._view(image, i) for i in own], [self.passes[i].weight for i in own]
                if focus:
                    zooms = [voter.teacher.zoom(image.size_wh, self.passes[i].view) for i in own]
                    found = focused(found, weights, zooms, focus)
                sources.append(Source(self._merge(found, weights), voter.weight, self.known[number]))
        fused = self._vote(sources)
        if focus:  # the views' boxes differ a little in size, and so their shares may add up to more than 1
            fused = replace(fused, scores=fused.scores.clip(max=1))
        return fused[fused.scores >= (self.score_floor or 0)][: self.max_boxes], sources

    def _vote(self, sources: list[Source]) -> Detections:
        """Each class is decided by the sources that know it."""
        known = np.array([source.known for source in sources])
        if known.all():
            return self._merge([source.found for source in sources], [source.weight for source in sources])
        juries, jury_of = np.unique(known, axis=1, return_inverse=True)
        parts = []
        for number, jury in enumerate(juries.T):
            if members := [source for source, sits in zip(sources, jury) if sits]:
                found = [source.found[jury_of.ravel()[source.found.labels] == number] for source in members]
                parts.append(self._merge(found, [source.weight for source in members]))
        fused = Detections.join(parts)
        return fused[np.argsort(-fused.scores, kind="stable")]

    def _merge(self, found: Sequence[Detections], weights: Sequence[float]) -> Detections:
        return found[0] if len(found) == 1 else self.fusion(found, weights)

    def _conclude(self, image: ImagePredictions) -> ImagePredictions:
        for indices, views in image.queued:
            image.passes.update(zip(indices, views))
            image.fresh += indices
        image.queued = []
        if not image.skipped:
            image.fused, sources = self.fuse(image, self.focus)
            if len(sources) > 1:
                image.dispute = dispute(image.fused, [s.found for s in sources], np.array([s.known for s in sources]))
            else:
                image.dispute = dispute(image.fused, [self._view(image, index) for index in sorted(image.passes)])
        return image


def _contradiction(image: ImagePredictions) -> str:
    stated = [image.image.fields.get(side) for side in ("width", "height")]
    try:
        if not all(stated) or [round(float(side)) for side in stated] == list(image.size_wh):  # type: ignore[arg-type]
            return ""
    except (TypeError, ValueError):
        return ""
    return "{}: its record says {}x{}, but the image is {}x{}.".format(image.image.path, *stated, *image.size_wh)
