"""COCO's average precision, and its mean with each class at an IoU of its own."""

from collections.abc import Mapping, Sequence

import numpy as np

from mmssl.errors import MmsslError
from mmssl.evaluation.matching import Matcher, Matches
from mmssl.io.classes import by_class
from mmssl.io.records import Annotations, Detections, Id
from mmssl.io.run_records import ClassScores, Scores

__all__ = ["Matches", "match", "score"]

Ious = Mapping[str, float] | Sequence[float] | float | None

DEFAULT_IOU = 0.5
COCO_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


def score(truth: Annotations, detections: Mapping[Id, Detections], ious: Ious = None) -> Scores:
    """Score `detections`, keyed by image id, on the images of `truth`.

    `mAP` takes each class at its IoU from `ious`, by default 0.5. A truth without any box is an error.
    """
    own = class_ious(ious, truth.classes)
    return summarise(Matcher(truth, detections, own.min(initial=COCO_IOUS[0])), own)


def match(truth: Annotations, detections: Mapping[Id, Detections], ious: Ious = None) -> Matches:
    """Match the detections on the images of `truth`, each class at its own IoU."""
    own = class_ious(ious, truth.classes)
    return Matcher(truth, detections, own.min(initial=1.0)).match(own)


def class_ious(ious: Ious, classes: Sequence[str], default: float | None = None) -> np.ndarray:
    """One checked IoU per class. Those that `ious` does not name get `default`, or else 0.5."""
    values = by_class({} if ious is None else ious, classes, "The IoU setting")
    if ((values <= 0) | (values > 1)).any():
        raise MmsslError(f"An IoU must be above 0 and at most 1, such as 0.7, but the setting is {ious}.")
    return np.where(np.isnan(values), default or DEFAULT_IOU, values)


def summarise(matcher: Matcher, ious: np.ndarray) -> Scores:
    """The result of `score`, from a matcher that reaches down to `ious` and to 0.5."""
    coco = np.array([class_aps(matcher.match(iou)) for iou in COCO_IOUS])
    columns = class_aps(matcher.match(ious)), coco.mean(axis=0), coco[0]
    present = present_classes(columns[0])
    classes = {matcher.classes[n]: ClassScores(*(float(column[n]) for column in (ious, *columns))) for n in present}
    mean_ap, ap, ap50 = (float(aps[present].mean()) for aps in columns)
    return Scores(mean_ap, ap, ap50, classes)


def present_classes(aps: np.ndarray) -> np.ndarray:
    """The labels that have an AP. It is an error if none has."""
    present = np.flatnonzero(~np.isnan(aps))
    if not len(present):
        raise MmsslError("The images to be scored have no true box. Score on labelled images.")
    return present


def class_aps(matches: Matches) -> np.ndarray:
    """Each class's AP, or NaN where it has no true box."""
    aps = []
    for span, truths in zip(matches.class_spans(), matches.truths.sum(axis=0)):
        hits = np.flatnonzero(matches.hit[span])
        ranks = hits + 1 - np.searchsorted(np.flatnonzero(matches.ignored[span]), hits)
        aps.append(average_precision(np.arange(1, len(hits) + 1), ranks, truths))
    return np.array(aps, np.float64)


def average_precision(hits: np.ndarray, ranks: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """The mean over 101 recalls of the best precision at or beyond each; NaN where `truths` is 0.

    Along the first axis, `hits` and `ranks` count the hits and all detections up to and including each hit.
    A second axis holds independent curves, with one entry of `truths` each.
    """
    precision = np.maximum.accumulate((hits / np.maximum(ranks, 1))[::-1], axis=0)[::-1]
    recalls_reached = np.searchsorted(_RECALLS, hits / np.maximum(truths, 1), side="right")
    area = (precision * np.diff(recalls_reached, axis=0, prepend=0)).sum(axis=0) / len(_RECALLS)
    return np.where(truths > 0, area, np.nan)
