"""Cutting labelled images into parts that balance rare classes and keep groups whole."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.records import Annotations


def assign_folds(
    labeled: Annotations, groups: Sequence[Hashable], shares: Sequence[float], fixed: np.ndarray | None = None
) -> np.ndarray:
    """Each image's part. Part k gets about `shares[k]` of the images and of every class, and is never empty.

    `fixed` gives the part of the images that have one already, and -1 for the others, which follow their group.
    Of the other groups, those that hold most of some class are placed first, each where it adds the least imbalance.
    The result depends on the data alone, so that separate launches agree on it.
    """
    codes: dict[Hashable, int] = {}
    group_of = np.array([codes.setdefault(group, len(codes)) for group in groups], np.int64)
    if len(codes) < len(shares):
        raise MmsslError(
            f"{len(labeled.images)} labelled images in {len(codes)} groups cannot be cut into {len(shares)} parts. "
            "Lower num_folds, or name finer groups."
        )
    # A group's load is its share of each class's boxes and, in the last column, of the images.
    width = len(labeled.classes) + 1
    members: list[list[np.ndarray]] = [[] for _ in codes]
    for image, group in zip(labeled.images, group_of):
        members[group].append(np.append(image.labels[~image.ignore], width - 1))
    columns = list(map(np.concatenate, members))
    whole = np.maximum(np.bincount(np.concatenate(columns), minlength=width), 1)

    def load_of(group: int) -> np.ndarray:
        return np.bincount(columns[group], minlength=width) / whole

    part_of, totals = np.full(len(codes), -1), np.zeros((len(shares), width))
    if fixed is not None:
        np.maximum.at(part_of, group_of, fixed)
    for group in np.flatnonzero(part_of >= 0).tolist():
        totals[part_of[group]] += load_of(group)
    shuffled = np.random.default_rng(0).permutation(len(codes))
    order = shuffled[np.argsort([-load_of(group).max() for group in shuffled], kind="stable")]
    order = order[part_of[order] < 0]
    for placed, group in enumerate(order):
        load = load_of(group)
        cost = (2 * totals + load) @ load / shares
        empty = totals[:, -1] == 0
        if empty.sum() == len(order) - placed:
            cost[~empty] = np.inf
        part_of[group] = cost.argmin()
        totals[part_of[group]] += load
    if fixed is not None and not totals[:, -1].all():  # a part has lost all its images
        return assign_folds(labeled, groups, shares)
    return part_of[group_of]
