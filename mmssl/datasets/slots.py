"""How often each image is drawn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

MOST_REPEATS = 4  # beyond this, a class with a few images would mostly teach those by heart


def rarity(labels: Sequence[Sequence[int]], pseudo: np.ndarray) -> np.ndarray:
    """Per image, the square root of how much rarer its rarest class is than the commonest, as in LVIS (CVPR 2019).

    Only labelled images are counted, so that a class's repeats do not depend on how well it is detected.
    """
    images = Counter(label for own, is_pseudo in zip(labels, pseudo) if not is_pseudo for label in set(own))
    most = max(images.values(), default=1)
    rarest = [min((images[label] for label in own if label in images), default=most) for own in labels]
    return np.sqrt(most / np.array(rarest, float)).clip(max=MOST_REPEATS)


def share_slots(pseudo: np.ndarray, labeled_share: float | None, weights: np.ndarray) -> np.ndarray:
    """Image indices, each at least once, among which the labelled ones have the given share.

    On either side, images repeat in proportion to their `weights`, which are at least 1.
    """
    if labeled_share is not None and pseudo.any() and not pseudo.all():
        shares = np.where(pseudo, (1 - labeled_share) / weights[pseudo].sum(), labeled_share / weights[~pseudo].sum())
        weights = weights * shares / shares.min()
    # Fractions carry over from image to image: in a shuffled order, so that they favour no clip.
    order = np.random.default_rng(0).permutation(len(pseudo))
    order = order[np.argsort(pseudo[order], kind="stable")]
    counts = np.zeros(len(pseudo), np.int64)
    counts[order] = np.diff(np.floor(weights[order].cumsum() + 0.5), prepend=0).clip(min=1)
    return np.repeat(np.arange(len(pseudo)), counts)
