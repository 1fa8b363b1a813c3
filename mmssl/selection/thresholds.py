"""Per-class thresholds for images and boxes: the user's own, or derived from evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.classes import by_class
from mmssl.io.records import Detections
from mmssl.selection.calibration import Calibration
from mmssl.selection.ranking import Chunks, ScoreHistogram, rank_images, take_best

PerClass = float | Sequence[float] | Mapping[str, float]
POOL_IMAGES_PER_LABELED = 10
FALSE_ALARMS = 10  # on the hold-out, that turn off a class which it lacks
UNCERTAIN_RATIO = 3  # labels and uncertain boxes an image, over the labelled set's boxes an image


@dataclass
class Evidence:
    """What thresholds are derived from. Without labelled or hold-out images, those parts are None."""

    classes: tuple[str, ...]
    sample: ScoreHistogram  # of the fused boxes on an unscreened sample of the pool
    sample_size: int
    boxes_per_image: np.ndarray | None
    calibration: Calibration | None

    def threshold_by_count(self, boxes_ratio: float) -> np.ndarray:
        if self.boxes_per_image is None:
            return np.zeros(len(self.classes))
        return self.sample.threshold_for(boxes_ratio * self.boxes_per_image * self.sample_size)

    def threshold(self, precision: float, boxes_ratio: float) -> np.ndarray:
        if self.calibration is not None:
            return np.maximum(self.threshold_by_count(boxes_ratio), self.calibration.score_for(precision))
        if self.boxes_per_image is None:  # all that is left is to take scores at their word
            return np.full(len(self.classes), precision)
        return self.threshold_by_count(boxes_ratio)


@dataclass
class Thresholds:
    """Per class. Boxes from `box` up are labels, those from `uncertain` up are neither labels nor background.

    An infinite `box` turns a class off, and `notes` says why. With `soft`, every box from `uncertain` up is a label
    with the chance that this gives it.
    """

    image: np.ndarray
    box: np.ndarray
    uncertain: np.ndarray
    notes: dict[str, str] = field(default_factory=dict)
    soft: Calibration | None = None

    def apply(self, detections: Detections) -> tuple[Detections, np.ndarray]:
        """The boxes that stay, and which of them are uncertain."""
        kept = detections[detections.scores >= self.uncertain[detections.labels]]
        return kept, kept.scores < self.box[kept.labels]


@dataclass
class ClassThresholdFilter:
    """Selects images, then boxes, per class. Given numbers win; classes without one get a derived one.

    Args:
        image_thresholds: An image stays if some class's best score reaches this.
        box_thresholds: A box becomes a label from this score.
        uncertain_thresholds: From here to the box threshold a box is uncertain. False: none is.
        num_images: How many images to keep at most. By default, ten for each labelled one.
        image_share: The same, as a share of the pool.
        min_precision: A derived box threshold lies where boxes are right this often on the hold-out,
            or higher if the pool would otherwise get more boxes an image than the labelled set has.
        uncertain_precision: The same for the uncertain threshold, with three times as many boxes, or with any
            number of soft labels.
        max_group_share: The most that one group may supply.
    """

    image_thresholds: PerClass | None = None
    box_thresholds: PerClass | None = None
    uncertain_thresholds: PerClass | Literal[False] | None = None
    num_images: int | None = None
    image_share: float | None = None
    min_precision: float = 0.5
    uncertain_precision: float = 0.15
    max_group_share: float = 0.25

    def __post_init__(self) -> None:
        if self.num_images is not None and (not isinstance(self.num_images, int) or self.num_images < 1):
            raise MmsslError(f"num_images must be a positive whole number, not {self.num_images!r}.")
        for name in ("image_share", "min_precision", "uncertain_precision", "max_group_share"):
            value = getattr(self, name)
            if value is not None and not 0 < value <= 1:
                raise MmsslError(f"{name} must lie above 0 and at most at 1, not {value!r}.")

    def given(self, classes: Sequence[str]) -> np.ndarray:
        """The user's image, box and uncertain thresholds as three rows, with NaN where there is none."""
        rows = np.full((3, len(classes)), np.nan)
        for row, name in zip(rows, ("image_thresholds", "box_thresholds", "uncertain_thresholds")):
            if (values := getattr(self, name)) is not None and values is not False:
                row[:] = by_class(values, classes, name)
        return rows

    def wanted(self, pool_size: int, labeled_size: int) -> int:
        """How many images to keep at most."""
        if self.image_share is not None:
            return max(1, round(self.image_share * pool_size))
        unlimited = self.image_thresholds is not None or not labeled_size
        return min(pool_size, self.num_images or (pool_size if unlimited else POOL_IMAGES_PER_LABELED * labeled_size))

    def shortlists(self, soft: bool, calibrated: bool) -> bool:
        """Whether one view may choose the images: their labels will be soft, and the user has set no score."""
        scores = self.image_thresholds, self.box_thresholds, self.uncertain_thresholds
        return soft and calibrated and all(score is None for score in scores)

    def derive(self, evidence: Evidence, soft: bool = False) -> Thresholds:
        """Box thresholds, and the image thresholds that hold before the number of images is limited.

        Labels can be `soft` where their chances have been measured, and the user has set no box's threshold.
        """
        image, given_box, given_uncertain = self.given(evidence.classes)
        box = evidence.threshold(self.min_precision, boxes_ratio=1)
        if soft and evidence.calibration and self.box_thresholds is None and self.uncertain_thresholds is None:
            least = np.minimum(evidence.calibration.score_for(self.uncertain_precision), box)
            return Thresholds(np.fmax(image, least), box, least, soft=evidence.calibration)
        uncertain = evidence.threshold(self.uncertain_precision, UNCERTAIN_RATIO)
        notes = {}
        for label, reason in _undetected(evidence, box).items():
            if np.isnan(given_box[label]):
                box[label], notes[evidence.classes[label]] = np.inf, reason
                # Its objects are in the pool all the same, and its best guesses are all that hints at them.
                uncertain[label] = evidence.threshold_by_count(UNCERTAIN_RATIO)[label]
        box = np.where(np.isnan(given_box), box, given_box)
        uncertain = np.where(np.isnan(given_uncertain), uncertain, given_uncertain)
        uncertain = box if self.uncertain_thresholds is False else np.minimum(uncertain, box)
        return Thresholds(np.fmax(image, box), box, uncertain, notes)

    def select(
        self, best: Chunks, groups: np.ndarray, thresholds: Thresholds, wanted: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The kept images' indices, and the image thresholds that this choice amounts to."""
        ranks, histogram = rank_images(best, thresholds.image)
        kept = take_best(ranks, groups, wanted, self.max_group_share)
        last = np.floor(ranks[kept].max(initial=0)) if len(kept) == wanted else np.inf
        return np.sort(kept), np.maximum(thresholds.image, histogram.threshold_for(np.full(len(thresholds.box), last)))


def _undetected(evidence: Evidence, thresholds: np.ndarray) -> dict[int, str]:
    """The classes that should get no labels, with the reason."""
    reasons = {}
    if evidence.calibration is not None:
        right, found = evidence.calibration.above(thresholds)
        for label in np.flatnonzero((right == 0) & ((evidence.calibration.truths > 0) | (found >= FALSE_ALARMS))):
            reasons[int(label)] = "no box that would become a label was right on the hold-out"
    if evidence.boxes_per_image is not None:
        for label in np.flatnonzero(evidence.boxes_per_image == 0):
            reasons[int(label)] = "it has no labelled box"
    return reasons
