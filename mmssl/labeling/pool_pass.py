"""From an ensemble and a pool to pseudo-labels: predict, screen, derive thresholds, select."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.records import Annotations, Id, LabeledImage
from mmssl.labeling.ensemble import IN_USE, Ensemble, Outcome
from mmssl.labeling.store import PredictionStore, Source
from mmssl.ranks import on_first_rank
from mmssl.selection.calibration import Calibration
from mmssl.selection.ranking import ScoreHistogram, take_disputed
from mmssl.selection.screening import can_save_work, draw_sample, fit_gate
from mmssl.selection.thresholds import ClassThresholdFilter, Evidence, Thresholds

SCREENING_MISSES = 0.04  # the share of the kept images that all gates together may be expected to lose
GATE_CANDIDATES = 200_000
REVIEW_IMAGES = 100
HISTOGRAM_BINS = 50
LISTED_SKIPS = 1000


@dataclass
class Labels:
    """`record` describes the labelling for `summary.json`; `review` holds the images most worth a person's time."""

    pseudo: Annotations
    review: Annotations
    record: dict[str, Any]

    def for_labelling_tools(self) -> Annotations:
        """The review queue with uncertain boxes as ordinary ones, since tools hide or refuse crowd boxes."""
        images = [replace(image, ignore=np.zeros_like(image.ignore)) for image in self.review.images]
        return replace(self.review, images=images)


@dataclass
class Labeling:
    """One pass of an ensemble over a pool. Every rank predicts; the first one decides."""

    ensemble: Ensemble
    store: PredictionStore
    selector: ClassThresholdFilter
    classes: tuple[str, ...]
    category_ids: tuple[Id, ...]
    labeled: Annotations | None = None
    calibration: Calibration | None = None
    sources: list[Source] = field(default_factory=list)
    in_use: Container[str] = ()
    screen: bool = True

    def run(self) -> Labels:
        size, final = len(self.store.pool), self.store.final
        wanted = self.selector.wanted(size, len(self.labeled.images) if self.labeled else 0)
        candidates = np.ones(size, bool)
        # Thresholds come from the same images with and without screening, so that labels do too.
        screenable = can_save_work(size, wanted, final)
        sample = draw_sample(size) if screenable else candidates
        levels = self._levels() if screenable and self.screen else []
        for level in [*levels, final]:
            self._fill(level, sample if levels else candidates, "Labelling a sample" if levels else "Labelling")
        thresholds = on_first_rank(partial(self._derive, sample))

        recall = 1.0
        for level in levels:
            self._fill(level, candidates, f"Screening with {level} of {final} views")
            gate = partial(self._screen, level, candidates, sample, thresholds, wanted, SCREENING_MISSES / len(levels))
            candidates, passed = on_first_rank(gate)
            recall *= passed
        self._fill(final, candidates, "Labelling")
        return on_first_rank(partial(self._select, candidates, thresholds, wanted, levels, recall))

    def _levels(self) -> list[int]:
        """One, two and three views, and as many of each member."""
        members = len(self.ensemble.members)
        return sorted(
            level for level in {1, 2, 3, members, 2 * members, 3 * members} if level <= 0.6 * self.store.final
        )

    def _fill(self, level: int, images: np.ndarray, task: str) -> None:
        self.store.fill(self.ensemble, level, images, self.sources, self.in_use, task)

    def _histogram(self, images: np.ndarray) -> ScoreHistogram:
        histogram = ScoreHistogram(len(self.classes))
        for scores, labels in self.store.fused_boxes(images):
            histogram.add(scores, labels)
        return histogram

    def _derive(self, sample: np.ndarray) -> Thresholds:
        readable = sum(int(sizes.any(1).sum()) for sizes in self.store.column(self.store.final, "sizes", sample))
        if not readable:
            raise MmsslError(
                "No pool image can be used. The first: {}: {}".format(*next(self.store.skipped(self.store.final)))
            )
        density = self.labeled.box_counts() / len(self.labeled.images) if self.labeled else None
        return self.selector.derive(
            Evidence(self.classes, self._histogram(sample), readable, density, self.calibration)
        )

    def _best(self, level: int, images: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.store.column(level, "best", images)))

    def _screen(
        self, level: int, candidates: np.ndarray, sample: np.ndarray, thresholds: Thresholds, wanted: int, misses: float
    ) -> tuple[np.ndarray, float]:
        """The candidates that go on, and the share of the wanted images estimated to be among them."""
        stride = -(-int(candidates.sum()) // GATE_CANDIDATES)
        simulated = np.zeros_like(candidates)
        simulated[np.flatnonzero(candidates)[::stride]] = True
        groups = self.store.pool.groups[simulated]
        gate = fit_gate(
            self._best(level, simulated),
            self._best(level, sample),
            self._best(self.store.final, sample),
            lambda best: self.selector.select(lambda: [best], groups, thresholds, -(-wanted // stride)),
            1 - misses,
        )
        passed = candidates.copy()
        passed[candidates] = np.concatenate(
            [gate.passes(best) for best in self.store.column(level, "best", candidates)]
        )
        return passed | sample, gate.recall

    def _select(
        self, candidates: np.ndarray, thresholds: Thresholds, wanted: int, levels: list[int], recall: float
    ) -> Labels:
        final, indices, groups = self.store.final, np.flatnonzero(candidates), self.store.pool.groups[candidates]
        best = partial(self.store.column, final, "best", candidates)
        kept, image_thresholds = self.selector.select(best, groups, thresholds, wanted)
        if not len(kept):
            raise MmsslError(self._nothing_kept(np.max([chunk.max(0) for chunk in best()], 0), thresholds))
        disputes = np.concatenate(list(self.store.column(final, "dispute", candidates)))
        disputed = take_disputed(disputes[:, 0], disputes[:, 1], groups, REVIEW_IMAGES)
        pseudo, review = (self._annotations(indices[rows], thresholds) for rows in (kept, disputed))
        review.images = [review.images[place] for place in disputed.argsort().argsort()]

        everything = np.ones_like(candidates)
        record = {
            "pool_images": len(candidates),
            "images": len(pseudo.images),
            "views": final,
            "focus": self.ensemble.focus,
            "passes": sum(
                int(p.sum()) for level in [*levels, final] for p in self.store.column(level, "passes", everything)
            ),
            "screening": {"estimated_recall": recall, "fully_predicted": len(indices)} if levels else None,
            **self._skips([*levels, final][0]),
            "classes": self._describe(pseudo, thresholds, image_thresholds, self._histogram(candidates)),
        }
        return Labels(pseudo, review, record)

    def _annotations(self, indices: np.ndarray, thresholds: Thresholds) -> Annotations:
        mask = np.zeros(len(self.store.pool), bool)
        mask[indices] = True
        images = [_with_boxes(outcome, thresholds) for outcome in self.store.outcomes(mask)]
        return Annotations(self.classes, self.category_ids, images)

    def _skips(self, level: int) -> dict[str, Any]:
        copies, count, listed = 0, 0, []
        for name, reason in self.store.skipped(level):
            copies += reason == IN_USE
            count += reason != IN_USE
            if reason != IN_USE and count <= LISTED_SKIPS:
                listed.append({"file_name": name, "reason": reason})
        return {"copies": copies, "unreadable": count, "unreadable_files": listed}

    def _describe(
        self, pseudo: Annotations, thresholds: Thresholds, image_thresholds: np.ndarray, histogram: ScoreHistogram
    ) -> dict[str, dict]:
        count = partial(np.bincount, minlength=len(self.classes))
        boxes = pseudo.box_counts()
        uncertain = count(np.concatenate([image.labels[image.ignore] for image in pseudo.images]))
        images = count(np.concatenate([np.unique(image.labels[~image.ignore]) for image in pseudo.images]))
        right, found = self.calibration.above(thresholds.box) if self.calibration else np.zeros((2, len(boxes)))
        counts = histogram.coarse(HISTOGRAM_BINS)
        return {
            name: {
                "image_threshold": _finite(image_thresholds[label]),
                "box_threshold": _finite(thresholds.box[label]),
                "uncertain_threshold": _finite(thresholds.uncertain[label]),
                "images": int(images[label]),
                "boxes": int(boxes[label]),
                "uncertain": int(uncertain[label]),
                "dropped": int(counts[label].sum() - boxes[label] - uncertain[label]),
                "estimated_precision": float(right[label] / found[label]) if found[label] else None,
                "no_labels": None if boxes[label] else thresholds.notes.get(name, "no box reached its threshold"),
                "histogram": counts[label].tolist(),
            }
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


def _with_boxes(outcome: Outcome, thresholds: Thresholds) -> LabeledImage:
    image = outcome.image
    sides = outcome.fused.boxes[:, 2:] - outcome.fused.boxes[:, :2]
    found, uncertain = thresholds.apply(outcome.fused[(sides > 0).all(1)])
    fields = {key: value for key, value in image.fields.items() if key not in ("width", "height")}
    return LabeledImage(
        image.id,
        image.path,
        image.file_name,
        *outcome.size_wh,
        found.boxes,
        found.labels,
        uncertain,
        found.scores,
        fields,
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
