"""Cutting labelled images into parts that balance rare classes and keep groups whole."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.records import Annotations


def assign_folds(labeled: Annotations, groups: Sequence[Hashable], shares: Sequence[float]) -> np.ndarray:
    """Each image's part. Part k gets about `shares[k]` of the images and of every class, and is never empty.

    Groups that hold most of some class are placed first, each where it adds the least imbalance.
    The result depends on the data alone, so that separate launches agree on it.
    """
    codes: dict[Hashable, int] = {}
    group_of = np.array([codes.setdefault(group, len(codes)) for group in groups], np.int64)
    if len(codes) < len(shares):
        raise MmsslError(
            f"{len(labeled.images)} labelled images in {len(codes)} groups cannot be cut into {len(shares)} parts. "
            "Lower num_folds, or name finer groups."
        )
    load = np.zeros((len(codes), len(labeled.classes) + 1))
    for image, group in zip(labeled.images, group_of):
        load[group, :-1] += np.bincount(image.labels[~image.ignore], minlength=len(labeled.classes))
        load[group, -1] += 1
    load /= np.maximum(load.sum(0), 1)

    shuffled = np.random.default_rng(0).permutation(len(codes))
    order = shuffled[np.argsort(-load[shuffled].max(1), kind="stable")]
    totals = np.zeros((len(shares), load.shape[1]))
    part_of = np.zeros(len(codes), np.int64)
    for placed, group in enumerate(order):
        cost = (2 * totals + load[group]) @ load[group] / shares
        empty = totals[:, -1] == 0
        if empty.sum() == len(order) - placed:
            cost[~empty] = np.inf
        part_of[group] = cost.argmin()
        totals[part_of[group]] += load[group]
    return part_of[group_of]
