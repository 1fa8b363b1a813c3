"""Choosing images from a pool. Scores stream past in chunks; only a number or two per image is held."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

Chunks = Callable[[], Iterable[np.ndarray]]


class ScoreHistogram:
    """Counts of scores per class, in bins that are finest near 0, where weak models' scores lie."""

    BINS = 2**14

    def __init__(self, num_classes: int) -> None:
        self.counts = np.zeros((num_classes, self.BINS), np.int32)
        self.edges = (np.arange(self.BINS + 1) / self.BINS) ** 2

    @classmethod
    def bins(cls, scores: np.ndarray) -> np.ndarray:
        return np.minimum((np.sqrt(scores, dtype=np.float64) * cls.BINS).astype(np.int64), cls.BINS - 1)

    def add(self, scores: np.ndarray, labels: np.ndarray) -> None:
        np.add.at(self.counts, (labels, self.bins(scores)), 1)

    def higher(self) -> np.ndarray:
        """Per class and bin, how many scores lie in higher bins."""
        counts = self.counts.cumsum(1, dtype=np.int32)
        return np.subtract(counts[:, -1:].copy(), counts, out=counts)

    def threshold_for(self, wanted: np.ndarray) -> np.ndarray:
        """Per class, the highest threshold that more than `wanted` scores reach, or 0."""
        return self.edges[(self.higher() > wanted[:, None]).sum(1)]

    def coarse(self, bins: int) -> np.ndarray:
        """The counts in equal bins from 0 to 1."""
        return np.add.reduceat(self.counts, np.searchsorted(self.edges, np.arange(bins) / bins), axis=1)


def rank_images(best: Chunks, floors: np.ndarray) -> tuple[np.ndarray, ScoreHistogram]:
    """Each image's best rank in any class, from 0; infinite where no class reaches its floor.

    `best()` yields (images, classes) arrays of each image's best score per class, and is called twice.
    Ranking within classes gives a rare class as many images as a common one, whatever its scores.
    """
    histogram = ScoreHistogram(len(floors))
    floors = np.maximum(floors, np.finfo(np.float32).tiny)
    for chunk in best():
        rows, labels = np.nonzero(chunk >= floors)
        histogram.add(chunk[rows, labels], labels)
    higher = histogram.higher()
    ranks = [np.zeros(0)]
    for chunk in best():
        rank = higher[np.arange(len(floors)), histogram.bins(chunk)] + (1 - chunk.astype(np.float64)) / 2
        ranks.append(np.where(chunk >= floors, rank, np.inf).min(1))
    return np.concatenate(ranks), histogram


def take_best(ranks: np.ndarray, groups: np.ndarray, wanted: int, max_group_share: float) -> np.ndarray:
    """The indices of at most `wanted` images of finite rank, best first.

    No group supplies more than `max_group_share` of them or, where there are few groups, twice an equal
    share. Group 0 stands for images without a group.
    """
    order = np.argsort(ranks, kind="stable")[: np.isfinite(ranks).sum()]
    grouped = groups[order] != 0
    if not grouped.any():
        return order[:wanted]
    place, sizes = places_in_groups(groups[order[grouped]])
    loose = len(order) - len(place)
    share = max(max_group_share, 2 / (len(sizes) + loose))
    cap = wanted
    while cap > (fair := max(1, int(share * min(wanted, loose + np.minimum(sizes, cap).sum())))):
        cap = fair
    allowed = np.ones(len(order), bool)
    allowed[grouped] = place < cap
    return order[allowed][:wanted]


def places_in_groups(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many earlier entries share each entry's group, and the groups' sizes."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.r_[True, np.diff(groups[order]) != 0])
    sizes = np.diff(np.r_[starts, len(groups)])
    place = np.empty(len(groups), np.int64)
    place[order] = np.arange(len(groups)) - np.repeat(starts, sizes)
    return place, sizes


def take_disputed(dispute: np.ndarray, labels: np.ndarray, groups: np.ndarray, wanted: int) -> np.ndarray:
    """The most disputed images, with classes taking turns and few from any one group."""
    order = np.argsort(-dispute, kind="stable")[: (dispute > 0).sum()]
    ranks = np.full(len(dispute), np.inf)
    ranks[order] = places_in_groups(labels[order])[0] + 1 / (1 + dispute[order])
    return take_best(ranks, groups, wanted, max_group_share=0.1)
