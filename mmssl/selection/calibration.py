"""How often a fused box of a given score is right, measured on images that its models never trained on."""

from __future__ import annotations

import numpy as np

# How strongly a class's curve is drawn to the curve of all classes, in about as many boxes.
SHRINKAGE = 2.0


def _logit(values: np.ndarray | float) -> np.ndarray:
    values = np.clip(values, 1e-6, 1 - 1e-6)
    return np.log(values / (1 - values))


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(values / 2)


def _fit(scores: np.ndarray, hits: np.ndarray, prior: np.ndarray, strength: float) -> np.ndarray:
    """Slope and offset of a logistic curve over logit(score), by damped Newton steps."""
    inputs = np.column_stack([_logit(scores.astype(np.float64)), np.ones(len(scores))])
    curve = prior.copy()
    for _ in range(100):
        chance = _sigmoid(inputs @ curve)
        gradient = inputs.T @ (chance - hits) + strength * (curve - prior)
        step = np.linalg.solve((inputs.T * (chance * (1 - chance))) @ inputs + strength * np.eye(2), gradient)
        curve -= step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-8:
            break
    return np.array([max(curve[0], 1e-3), curve[1]])


class Calibration:
    """Per class, a rising curve from score to the chance of being right.

    Args:
        scores, labels, hits: One entry per detection on the hold-out.
        truths: The hold-out's boxes per class.
    """

    def __init__(self, scores: np.ndarray, labels: np.ndarray, hits: np.ndarray, truths: np.ndarray) -> None:
        self.scores, self.labels, self.hits, self.truths = scores, labels, hits, truths
        pooled = _fit(scores, hits, np.array([1.0, 0.0]), 0.01)
        self.curves = np.array(
            [_fit(scores[labels == label], hits[labels == label], pooled, SHRINKAGE) for label in range(len(truths))]
        )

    def chance(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return _sigmoid(self.curves[labels, 0] * _logit(scores) + self.curves[labels, 1])

    def score_for(self, chance: float) -> np.ndarray:
        """Per class, the score at which a box is right this often."""
        return _sigmoid((_logit(chance) - self.curves[:, 1]) / self.curves[:, 0])

    def above(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per class, the right detections and all detections that reach the threshold."""
        kept = self.scores >= thresholds[self.labels]
        return (
            np.bincount(self.labels[kept & self.hits], minlength=len(thresholds)),
            np.bincount(self.labels[kept], minlength=len(thresholds)),
        )
