"""Weighting each view's boxes by how large they look in it.

A detector sees objects best at a certain size in its input, its focus. An enlarged view brings small objects there
and breaks large ones into parts, and a reduced view does the opposite, so no one weight suits a whole view.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmssl.io.records import Detections

SPREAD = 0.7  # in log size: a view counts 60% as much for a box that looks half or twice as large as the focus
CANDIDATES = tuple(round(8 * 2 ** (step / 2)) for step in range(13))  # 8 to 512 pixels


def focused(
    views: Sequence[Detections], weights: Sequence[float], zooms: Sequence[float], focus: float
) -> list[Detections]:
    """One model's views, with scores scaled so that their weighted mean leans on the views nearest to the focus.

    `zooms` are input pixels per image pixel. An object that all views score alike keeps that score, whatever its size.
    """
    boxes, counts = np.concatenate([view.boxes for view in views]), list(map(len, views))
    log_sizes = np.log((boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1e-6)) / 2
    misfit = ((log_sizes[:, None] + np.log(np.divide(zooms, focus))) / SPREAD) ** 2 / 2
    trust = np.exp(misfit.min(1, keepdims=True) - misfit)
    own = trust[np.arange(len(boxes)), np.repeat(np.arange(len(views)), counts)]
    factors = np.split(own / np.average(trust, 1, weights), np.cumsum(counts)[:-1])
    return [replace(view, scores=(view.scores * f).astype(view.scores.dtype)) for view, f in zip(views, factors)]
