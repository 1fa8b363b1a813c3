"""The confidence at which each class has its best F1, and what the detector gets right and wrong there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mmssl.evaluation.matching import Matches
from mmssl.evaluation.scoring import DEFAULT_IOU, Ious, match
from mmssl.io.records import Annotations, Detections, Id
from mmssl.io.run_records import OperatingPoint

DEFAULT_CONFIDENCE = 0.5


def operating_points(truth: Annotations, found: Mapping[Id, Detections], ious: Ious) -> dict[str, OperatingPoint]:
    """`found` has every image's id. A class without a right box takes the confidence that is best for all together."""
    matches, count = match(truth, found, ious), len(truth.classes)
    truths, ranking = matches.truths.sum(0), np.argsort(-matches.scores, kind="stable")
    shared = _best_confidence(matches, ranking, truths.sum()) or DEFAULT_CONFIDENCE
    own = [_best_confidence(matches, span, total) for span, total in zip(matches.class_spans(), truths)]
    confidences = [confidence or shared for confidence in own]
    kept = (matches.scores >= np.array(confidences)[matches.labels]) & ~matches.ignored
    right, given = (np.bincount(matches.labels[rows], minlength=count).tolist() for rows in (kept & matches.hit, kept))
    points = [
        OperatingPoint(confidence, best is not None, hits / boxes if boxes else None, hits / total if total else None,
                       hits, total - hits, boxes - hits, {})
        for confidence, best, hits, boxes, total in zip(confidences, own, right, given, truths.tolist())
    ]  # fmt: skip
    for (true, label), number in sorted(_mix_ups(truth, found, matches, kept).items()):
        points[true].taken_for[truth.classes[label]] = number
        points[true].missed -= number
        points[label].spurious -= number
    return dict(zip(truth.classes, points))


def _best_confidence(matches: Matches, rows: slice | np.ndarray, truths: int) -> float | None:
    """A short number midway between the last score to keep and the next, so that rounding tips no box."""
    counted = ~matches.ignored[rows]
    scores, hits = matches.scores[rows][counted].astype(np.float64), matches.hit[rows][counted]
    if not hits.any():
        return None
    below = np.append(scores[1:], 0)
    last = (np.cumsum(hits) / (np.arange(1, len(hits) + 1) + truths) * (scores > below)).argmax()
    middle, gap = (scores[last] + below[last]) / 2, scores[last] - below[last]
    return next(short for digits in range(2, 18) if abs((short := float(f"{middle:.{digits}g}")) - middle) <= gap / 4)


def _mix_ups(
    truth: Annotations, found: Mapping[Id, Detections], matches: Matches, kept: np.ndarray
) -> Counter[tuple[int, int]]:
    """By true and given label, the missed boxes on which a wrong detection of another class lies."""
    parts = [found[image.id] for image in truth.images]
    wrong, missed = np.zeros(len(kept), bool), ~np.concatenate([image.ignore for image in truth.images])
    wrong[matches.row[kept & ~matches.hit]] = True
    missed[matches.true[kept & matches.hit]] = False
    images, spare = [], {}
    for image, part, lost, extra in zip(
        truth.images,
        parts,
        np.split(missed, np.cumsum([len(image.labels) for image in truth.images])),
        np.split(wrong, np.cumsum(list(map(len, parts)))),
    ):
        images.append(replace(image, boxes=image.boxes[lost], labels=0 * image.labels[lost], ignore=image.ignore[lost]))
        spare[image.id] = replace(part, labels=0 * part.labels)[extra]
    again = match(Annotations(("any",), (1,), images), spare, DEFAULT_IOU)
    true = np.concatenate([image.labels for image in truth.images])[missed][again.true[again.hit]]
    given = Detections.join(parts).labels[wrong][again.row[again.hit]]
    return Counter(pair for pair in zip(true.tolist(), given.tolist()) if pair[0] != pair[1])
