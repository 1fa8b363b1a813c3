"""How much the sources of a fusion disagree about an image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mmssl.io.records import Detections
from mmssl.jit import compiled


def dispute(fused: Detections, sources: Sequence[Detections], known: np.ndarray | None = None) -> tuple[float, int]:
    """The variance of the sources' scores, summed over the fused boxes, and the class that adds most to it.

    `known` (sources, classes) says which classes each source votes on; by default, all.
    """
    if not len(fused):
        return 0.0, 0
    boxes = fused.boxes.astype(np.float32)
    votes = [
        _votes(boxes, fused.labels, source.boxes.astype(np.float32), source.labels, source.scores.astype(np.float32))
        for source in sources
    ]
    per_class = np.bincount(
        fused.labels, np.var(votes, axis=0, where=True if known is None else known[:, fused.labels])
    )
    return float(per_class.sum()), int(per_class.argmax())


@compiled
def _votes(
    boxes: np.ndarray, labels: np.ndarray, others: np.ndarray, other_labels: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """For each box, the best score among the others of its class that it overlaps with an IoU above 0.5."""
    votes = np.zeros(len(boxes), np.float32)
    for i in range(len(boxes)):
        for j in range(len(others)):
            if labels[i] == other_labels[j] and scores[j] > votes[i]:
                a, b = boxes[i], others[j]
                both = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
                if 3 * both > (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]):
                    votes[i] = scores[j]
    return votes
