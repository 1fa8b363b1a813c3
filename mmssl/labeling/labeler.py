"""From teachers and a pool to pseudo-labels: calibrate, predict, screen, select."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmssl.io.digest import digest
from mmssl.io.known import KnownImages
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations, Id, PoolImage
from mmssl.labeling.ensemble import Ensemble, ImagePredictions, Pass, Voter
from mmssl.labeling.holdout import Survey, calibrate
from mmssl.labeling.options import LabelingOptions
from mmssl.labeling.outside import outside_votes
from mmssl.labeling.pool_pass import LabelingResult, PoolPass
from mmssl.labeling.segments import TeacherStore
from mmssl.labeling.store import PredictionStore, StoredVotes
from mmssl.progress import say
from mmssl.ranks import on_first_rank
from mmssl.teachers.base import Frame, Limits, Teacher, TeacherSpec, View
from mmssl.teachers.opening import open_teacher


@dataclass
class LabelingData:
    """What a labelling knows besides its teachers. The labelled set and the hold-out steer derived thresholds.

    Args:
        positional: Whether the pool's ids are only positions in its listing.
        in_use: The images whose copies get no labels.
        upright: Whether the student loads images with their EXIF orientation applied.
    """

    pool: PoolIndex
    classes: tuple[str, ...]
    category_ids: tuple[Id, ...]
    positional: bool = False
    labeled: Annotations | None = None
    holdout: Annotations | None = None
    in_use: KnownImages | None = None
    upright: bool = True

    def limits(self, score_floor: float | None) -> Limits:
        crowd = self.labeled.crowd if self.labeled else 0
        return Limits(max(1000, crowd), score_floor, crowd)


# A teacher, with the run's label for each of its own, and its weight, or None for one that is to be fitted.
Vote = tuple[Teacher, np.ndarray, float | None]


class Labeler:
    """A teacher that has predictions in the folder of an `earlier` labelling goes on with those."""

    def __init__(self, options: LabelingOptions, data: LabelingData, earlier: Path | None = None) -> None:
        self.options, self.data, self.earlier = options, data, earlier

    def limits(self) -> Limits:
        """Those to open its teachers with."""
        return self.data.limits(self.options.score_floor(self.data.classes))

    def check(self) -> None:
        """Raise now what would otherwise stop the run after its teachers have trained."""
        self.limits()
        self._pool_votes()
        self._holdout_votes()

    def open(self, specs: Sequence[TeacherSpec], example: Frame, limits: Limits | None = None) -> list[Vote]:
        """`example` is a real image, on which teachers try their speed-ups."""
        limits, batch_size = limits or self.limits(), self.options.batch_size
        return [(open_teacher(s, limits, example, batch_size), s.labels_in(self.data.classes), s.weight) for s in specs]

    def label(self, teachers: Sequence[Vote], folder: Path) -> LabelingResult:
        """Label the pool. Each teacher's predictions are kept in `folder`, and are never made twice."""
        data, calibration = self.data, None
        ensemble = self.ensemble(teachers, folder, self.limits().score_floor)
        if data.holdout:
            index = on_first_rank(lambda: PoolIndex.build(self._holdout_images(), folder).keyed())
            ensemble = self._fitted(ensemble, teachers, index, folder)
            calibration = calibrate(ensemble, index, data.holdout, self._holdout_votes())
        return PoolPass(
            ensemble,
            self._store(ensemble, folder),
            self.options.build_filter(),
            data.classes,
            data.category_ids,
            data.labeled,
            calibration,
            self._pool_votes(),
            data.in_use,
            self.options.screen,
            self.options.review_images,
            self.options.soft,
        ).run()

    def _fitted(self, ensemble: Ensemble, teachers: Sequence[Vote], index: PoolIndex, folder: Path) -> Ensemble:
        """With the focus and open weights that suit the hold-out, and without teachers or views that add nothing."""
        open_weights = [number for number, vote in enumerate(teachers) if vote[2] is None and len(teachers) > 1]
        if not self.data.holdout or not (self.options.focus or self.options.prune or open_weights):
            return ensemble
        survey = Survey(ensemble, index, self.data.holdout)
        focus = survey.best_focus() if self.options.focus else None
        weights = survey.best_weights(open_weights, focus)
        if self.options.focus and not all(weights):  # a teacher that is left out has no say in it
            focus = survey.best_focus(weights)
        for number in open_weights:
            fate = f"gets the weight {weights[number]:g}" if weights[number] else "adds nothing, and is left out"
            say(f"On the hold-out, teacher {number + 1} {fate}.")
        kept = [(teacher, labels, weight) for (teacher, labels, _), weight in zip(teachers, weights) if weight]
        idle = survey.idle_views(weights, focus) if self.options.prune else []
        if idle:
            say(f"On the hold-out, these sizes add nothing, and are left out: {', '.join(str(v.size) for v in idle)}.")
        ensemble = self.ensemble(kept, folder, ensemble.score_floor)
        return replace(ensemble, passes=[one for one in ensemble.passes if one.view not in idle], focus=focus)

    def predict(self, teachers: Sequence[Vote], folder: Path) -> Iterator[ImagePredictions]:
        """Fuse every image, on all ranks. One rank may then go through the result."""
        ensemble, everything = self.ensemble(teachers, folder, None), np.ones(len(self.data.pool), bool)
        store = self._store(ensemble, folder)
        store.fill(ensemble, store.num_views, everything, "Predicting")
        return store.images(everything)

    def views(self, teacher: Teacher) -> list[tuple[View, float]]:
        """A teacher's views with their weights, the weightiest first."""
        options = self.options
        if not teacher.resizes:
            return [(View(), 1.0)]
        flip = teacher.mirrors if options.flip is None else options.flip
        views = [View(size, flip and number % 2 == 1) for number, size in enumerate(options.sizes)]
        return sorted(zip(views, options.size_weights), key=lambda view: -view[1])

    def ensemble(self, teachers: Sequence[Vote], folder: Path, score_floor: float | None) -> Ensemble:
        data, voters, orders = self.data, [], []
        for number, (teacher, labels, weight) in enumerate(teachers):
            name = f"teacher_{digest([teacher.digest, data.upright])}"
            store = TeacherStore((self.earlier if self.earlier and (self.earlier / name).is_dir() else folder) / name)
            voters.append(Voter(teacher, labels, weight or 1.0, store))
            # After its weightiest size, each teacher starts at another one, so that early views differ in both.
            first, *others = (Pass(number, *view) for view in self.views(teacher))
            orders.append([first, *(others[(number + k) % len(others)] for k in range(len(others)))])
        passes = [order[k] for k in range(max(map(len, orders))) for order in orders if k < len(order)]
        fusion, chunk_size = self.options.build_fusion(), 2 * self.options.batch_size
        return Ensemble(
            voters, passes, fusion, len(data.classes), chunk_size, self.limits().max_boxes, score_floor, data.upright
        )

    def _store(self, ensemble: Ensemble, folder: Path) -> PredictionStore:
        """Its name changes with all that shapes a fusion."""
        data, options = self.data, self.options
        voters = [[voter.store.folder.name, voter.labels.tolist(), voter.weight] for voter in ensemble.voters]
        fusing = [ensemble.passes, ensemble.focus, ensemble.score_floor, options.fusion, options.outside_digests()]
        images = [data.pool.file.name, data.pool.content_digest, data.in_use and data.in_use.digest]
        name = f"pool_{digest([voters, fusing, images, data.category_ids])}"
        return PredictionStore(folder / name, data.pool, len(data.classes), len(ensemble.passes))

    def _holdout_images(self) -> list[PoolImage]:
        images = self.data.holdout.images if self.data.holdout else []
        return [PoolImage(image.id, image.path, image.file_name, {}) for image in images]

    def _pool_votes(self) -> list[StoredVotes]:
        data = self.data
        return [
            outside_votes(source.results, source.weight, data.pool, data.positional, data.category_ids)
            for source in self.options.outside
        ]

    def _holdout_votes(self) -> list[StoredVotes]:
        return [
            outside_votes(source.holdout, source.weight, self._holdout_images(), False, self.data.category_ids)
            for source in self.options.outside
            if source.holdout and self.data.holdout
        ]
