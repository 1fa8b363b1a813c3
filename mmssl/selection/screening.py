"""Deciding, from some of an image's views, whether the others are worth running.

A random sample gets every view, which shows how far scores still move after each level. Replaying those
moves on the remaining images simulates the final selection, and the margin is set so that almost all
images that it keeps are passed on. Scores are compared as square roots, and in units of how far each
class's scores move near its threshold.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

NEIGHBOURS = 12  # the fewest sample images, of the nearest scores, whose moves an image draws from
SIMULATED_SCORES = 2_000_000
SHORTLIST = 1.1  # images for each that is wanted, since some turn out to have no label

Select = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def draw_sample(pool_size: int) -> np.ndarray:
    """A mask of the images that are never screened: a twentieth of the pool, from 64 to 2,000 images."""
    size = min(pool_size, int(np.clip(pool_size // 20, 64, 2000)))
    sample = np.zeros(pool_size, bool)
    sample[np.random.default_rng(0).choice(pool_size, size, replace=False)] = True
    return sample


def can_save_work(pool_size: int, wanted: int, num_views: int, shortlists: bool) -> bool:
    """Gates pass on about three times the wanted images. They and a shortlist need a sample beside those."""
    return num_views >= 3 and pool_size >= 256 and wanted <= pool_size / (2 if shortlists else 4)


@dataclass
class Gate:
    """Passes an image whose partial score comes within `margin` `spreads` of some class's `bars`."""

    bars: np.ndarray
    spreads: np.ndarray
    margin: float = np.inf
    recall: float = 1.0  # the estimated share of the finally kept images that pass

    def shortfalls(self, partial: np.ndarray) -> np.ndarray:
        return ((self.bars - np.sqrt(partial)) / self.spreads).min(1)

    def passes(self, partial: np.ndarray) -> np.ndarray:
        return self.shortfalls(partial) <= self.margin


def fit_gate(
    partial: np.ndarray, sample_partial: np.ndarray, sample_final: np.ndarray, select: Select, recall: float
) -> Gate:
    """All arrays are (images, classes) best scores: of the candidates, and of the sample now and in the end.

    `select` maps the candidates' final scores to the kept indices and the image thresholds.
    """
    rng = np.random.default_rng(0)
    now, before = np.sqrt(partial), np.sqrt(sample_partial)
    order = before.argsort(0)
    moves = np.take_along_axis(np.sqrt(sample_final) - before, order, 0)
    before = np.take_along_axis(before, order, 0)
    span = min(max(NEIGHBOURS, len(before) // 40), len(before))
    classes = np.arange(partial.shape[1])

    def first_neighbour(roots: np.ndarray) -> np.ndarray:
        places = np.column_stack([np.searchsorted(before[:, c], roots[:, c]) for c in classes])
        return (places - span // 2).clip(0, len(before) - span)

    first = first_neighbour(now)
    kept, thresholds = [], []
    for _ in range(int(np.clip(SIMULATED_SCORES // partial.size, 1, 20))):
        move, other = (moves[first + rng.integers(span, size=now.shape), classes] for _ in range(2))
        # A small sample lacks the largest moves; the second draw widens the tails.
        final = (now + move + (other - move) * rng.normal(0, 0.1, now.shape)).clip(0, 1) ** 2
        indices, image_thresholds = select(final)
        kept.append(indices)
        thresholds.append(image_thresholds)
    bars = np.sqrt(np.median(thresholds, 0))
    near = moves[first_neighbour(bars[None]) + np.arange(span)[:, None], classes]
    gate = Gate(bars - near.mean(0), near.std(0) + 0.003)
    if len(shortfalls := gate.shortfalls(partial[np.concatenate(kept)])):
        gate.margin = float(np.quantile(shortfalls, recall, method="higher"))
        gate.recall = float((shortfalls <= gate.margin).mean())
    return gate
