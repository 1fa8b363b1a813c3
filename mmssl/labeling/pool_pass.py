"""One pass of an ensemble over a pool: predict, screen, derive thresholds, select."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.known import KnownImages
from mmssl.io.records import Annotations, Id, LabeledImage
from mmssl.io.run_records import ClassStats, LabelStats, Screening, Skipped
from mmssl.labeling.ensemble import IN_USE, Ensemble, ImagePredictions
from mmssl.labeling.options import REVIEW_IMAGES
from mmssl.labeling.store import PredictionStore, StoredVotes
from mmssl.ranks import on_first_rank
from mmssl.selection.calibration import Calibration
from mmssl.selection.ranking import ScoreHistogram, take_disputed
from mmssl.selection.screening import SHORTLIST, can_save_work, draw_sample, fit_gate
from mmssl.selection.thresholds import ClassThresholdFilter, Evidence, Thresholds

SCREENING_MISSES = 0.04  # the share of the kept images that all gates together may be expected to lose
GATE_CANDIDATES, GATE_SCORES = 200_000, 4_000_000  # the most images, and images times classes, that a gate is fitted on
HISTOGRAM_BINS = 50
LISTED_SKIPS = 1000


@dataclass
class LabelingResult:
    """`review` holds the images most worth a person's time."""

    pseudo: Annotations
    review: Annotations
    stats: LabelStats


@dataclass
class PoolPass:
    """Every rank predicts; the first one decides. A level is a number of views."""

    ensemble: Ensemble
    store: PredictionStore
    selector: ClassThresholdFilter
    classes: tuple[str, ...]
    category_ids: tuple[Id, ...]
    labeled: Annotations | None = None
    calibration: Calibration | None = None
    votes: Sequence[StoredVotes] = ()
    in_use: KnownImages | None = None
    screen: bool = True
    review_images: int = REVIEW_IMAGES
    soft: bool = False

    def run(self) -> LabelingResult:
        size, final = len(self.store.pool), self.store.num_views
        wanted = self.selector.wanted(size, len(self.labeled.images) if self.labeled else 0)
        candidates = np.ones(size, bool)
        # Thresholds come from the same images with and without screening, so that labels do too.
        shortlists = self.selector.shortlists(self.soft, bool(self.calibration))
        screenable = can_save_work(size, wanted, final, shortlists)
        sample = draw_sample(size) if screenable else candidates
        levels = self._levels()[: 1 if shortlists else None] if screenable and self.screen else []
        for level in [*levels, final]:
            self._fill(level, sample if levels else candidates, "Labelling a sample" if levels else "Labelling")
        thresholds, hard = on_first_rank(partial(self._derive, sample))

        recall, reached = 1.0, {}
        for level in levels:
            self._fill(level, candidates, f"Screening with {level} of {final} views")
            gate = partial(self._screen, level, candidates, sample, thresholds, wanted, SCREENING_MISSES / len(levels))
            if shortlists:
                gate = partial(self._shortlist, level, sample, thresholds, wanted)
            reached[level], (candidates, passed) = candidates, on_first_rank(gate)
            recall *= passed
        self._fill(final, candidates, "Labelling")
        return on_first_rank(partial(self._select, reached | {final: candidates}, thresholds, hard, wanted, recall))

    def _levels(self) -> list[int]:
        """One, two and three views, and as many of each teacher, once every class has had a vote."""
        passes, voters = self.ensemble.passes, len(self.ensemble.voters)
        known, levels = self.ensemble.known, {1, 2, 3, voters, 2 * voters, 3 * voters}
        return sorted(
            level
            for level in levels
            if level <= 0.6 * len(passes)
            and (known[[one.voter for one in passes[:level]]].any(0) == known.any(0)).all()
        )

    def _fill(self, level: int, images: np.ndarray, task: str) -> None:
        self.store.fill(self.ensemble, level, images, task, self.votes, self.in_use)

    def _readable(self, level: int, images: np.ndarray) -> int:
        return sum(int(sizes.any(1).sum()) for sizes in self.store.column(level, "sizes", images))

    def _histogram(self, images: np.ndarray) -> ScoreHistogram:
        histogram = ScoreHistogram(len(self.classes))
        for scores, labels in self.store.fused_boxes(images):
            histogram.add(scores, labels)
        return histogram

    def _derive(self, sample: np.ndarray) -> tuple[Thresholds, Thresholds]:
        """Those for the student, and those for the review queue."""
        if not (readable := self._readable(self.store.num_views, sample)):
            first = next(self.store.skipped(self.store.num_views, sample))
            raise MmsslError("No pool image can be used. The first: {}: {}".format(*first))
        density = self.labeled.box_counts() / len(self.labeled.images) if self.labeled else None
        evidence = Evidence(self.classes, self._histogram(sample), readable, density, self.calibration)
        return self.selector.derive(evidence, self.soft), self.selector.derive(evidence)

    def _best(self, level: int, images: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.store.column(level, "best", images)))

    def _screen(
        self, level: int, candidates: np.ndarray, sample: np.ndarray, thresholds: Thresholds, wanted: int, misses: float
    ) -> tuple[np.ndarray, float]:
        """The candidates that go on, and the share of the wanted images estimated to be among them."""
        stride = -(-int(candidates.sum()) // min(GATE_CANDIDATES, GATE_SCORES // len(self.classes)))
        simulated = np.zeros_like(candidates)
        simulated[np.flatnonzero(candidates)[::stride]] = True
        groups = self.store.pool.groups[simulated]
        gate = fit_gate(
            self._best(level, simulated),
            self._best(level, sample),
            self._best(self.store.num_views, sample),
            lambda best: self.selector.select(lambda: [best], groups, thresholds, -(-wanted // stride)),
            1 - misses,
        )
        passed = candidates.copy()
        passed[candidates] = np.concatenate(
            [gate.passes(best) for best in self.store.column(level, "best", candidates)]
        )
        return passed | sample, gate.recall

    def _shortlist(
        self, level: int, sample: np.ndarray, thresholds: Thresholds, wanted: int
    ) -> tuple[np.ndarray, float]:
        """Like `_screen`, but this level decides. Soft labels need images with objects, and not the surest ones."""
        groups, share, passed = self.store.pool.groups, wanted / len(sample), np.zeros_like(sample)
        best = partial(self.store.column, level, "best", ~passed)
        any_score = replace(thresholds, image=np.zeros(len(self.classes)))
        listed = self.selector.select(best, groups, any_score, math.ceil(SHORTLIST * wanted))[0]
        passed[listed] = True
        final = partial(self.store.column, self.store.num_views, "best", sample)
        kept = self.selector.select(final, groups[sample], thresholds, math.ceil(share * sample.sum()))[0]
        return passed | sample, float(passed[sample][kept].mean()) if len(kept) else 1.0

    def _select(
        self, reached: dict[int, np.ndarray], thresholds: Thresholds, hard: Thresholds, wanted: int, recall: float
    ) -> LabelingResult:
        """`reached` has the images that got to each level."""
        final, candidates = self.store.num_views, reached[self.store.num_views]
        indices, groups = np.flatnonzero(candidates), self.store.pool.groups[candidates]
        best = partial(self.store.column, final, "best", candidates)
        kept, image_thresholds = self.selector.select(best, groups, thresholds, wanted)
        if not len(kept):
            raise MmsslError(self._nothing_kept(np.max([chunk.max(0) for chunk in best()], 0), thresholds))
        disputes = np.concatenate(list(self.store.column(final, "dispute", candidates)))
        disputed = take_disputed(disputes[:, 0], disputes[:, 1], groups, self.review_images)
        pseudo = self._annotations(indices[kept], thresholds)
        # A person would only have to delete the unlikely boxes that a student can still learn from.
        review = self._annotations(indices[disputed], hard)
        review.images = [review.images[place] for place in disputed.argsort().argsort()]

        stats = LabelStats(
            pool_images=len(candidates),
            images=len(pseudo.images),
            views=final,
            focus=self.ensemble.focus,
            passes=sum(
                (level - last) * self._readable(level, reached[level]) for last, level in pairwise([0, *reached])
            ),
            screening=Screening(recall, len(indices)) if len(reached) > 1 else None,
            copies=0,
            unreadable=0,
            unreadable_files=[],
            classes=self._describe(pseudo, thresholds, image_thresholds, self._histogram(candidates)),
            soft=bool(thresholds.soft),
        )
        for name, reason in self.store.skipped(min(reached), reached[min(reached)]):
            stats.copies += reason == IN_USE
            stats.unreadable += reason != IN_USE
            if reason != IN_USE and stats.unreadable <= LISTED_SKIPS:
                stats.unreadable_files.append(Skipped(name, reason))
        return LabelingResult(pseudo, review, stats)

    def _annotations(self, indices: np.ndarray, thresholds: Thresholds) -> Annotations:
        mask = np.zeros(len(self.store.pool), bool)
        mask[indices] = True
        images = [_with_boxes(image, thresholds) for image in self.store.images(mask)]
        return Annotations(self.classes, self.category_ids, images)

    def _describe(
        self, pseudo: Annotations, thresholds: Thresholds, image_thresholds: np.ndarray, histogram: ScoreHistogram
    ) -> dict[str, ClassStats]:
        count = partial(np.bincount, minlength=len(self.classes))
        boxes = pseudo.box_counts()
        uncertain = count(np.concatenate([image.labels[image.ignore] for image in pseudo.images]))
        images = count(np.concatenate([np.unique(image.labels[~image.ignore]) for image in pseudo.images]))
        right, found = self.calibration.above(thresholds.box) if self.calibration else np.zeros((2, len(boxes)))
        counts, taught = histogram.coarse(HISTOGRAM_BINS), boxes + uncertain * bool(thresholds.soft)
        return {
            name: ClassStats(
                image_threshold=_finite(image_thresholds[label]),
                box_threshold=_finite(thresholds.box[label]),
                uncertain_threshold=_finite(thresholds.uncertain[label]),
                images=int(images[label]),
                boxes=int(boxes[label]),
                uncertain=int(uncertain[label]),
                dropped=int(counts[label].sum() - boxes[label] - uncertain[label]),
                estimated_precision=float(right[label] / found[label]) if found[label] else None,
                no_labels=None if taught[label] else thresholds.notes.get(name, "no box reached its threshold"),
                histogram=counts[label].tolist(),
            )
            for label, name in enumerate(self.classes)
        }

    def _nothing_kept(self, best: Sequence[float] | np.ndarray, thresholds: Thresholds) -> str:
        lines = [
            f"  {name}: best score {score:.3g}; "
            + (f"no labels, since {thresholds.notes[name]}" if name in thresholds.notes else f"threshold {bar:.3g}")
            for name, score, bar in zip(self.classes, best, thresholds.image)
        ]
        remedy = "Train the teachers for longer, or set lower image_thresholds and box_thresholds in rpg.filter."
        return "\n".join(["No pool image reaches any class's threshold.", *lines, remedy])


def _with_boxes(predicted: ImagePredictions, thresholds: Thresholds) -> LabeledImage:
    image = predicted.image
    sides = predicted.fused.boxes[:, 2:] - predicted.fused.boxes[:, :2]
    found, uncertain = thresholds.apply(predicted.fused[(sides > 0).all(1)])
    fields = {key: value for key, value in image.fields.items() if key not in ("width", "height")}
    return LabeledImage(
        image.id,
        image.path,
        image.file_name,
        *predicted.size_wh,
        found.boxes,
        found.labels,
        uncertain,
        found.scores,
        fields,
        chances=thresholds.soft.chance(found.scores, found.labels).round(4) if thresholds.soft else None,
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
