"""Merging several sources' boxes for one image."""

import inspect
import math
import struct
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from mmssl.errors import MmsslError
from mmssl.fusion.clustering import fuse
from mmssl.io.records import Detections

_LIBRARY_FUNCTIONS = {
    "wbf": "weighted_boxes_fusion",
    "nms": "nms",
    "soft_nms": "soft_nms",
    "nmw": "non_maximum_weighted",
}


def fuse_boxes(
    boxes: Sequence[Any],
    scores: Sequence[Any],
    labels: Sequence[Any],
    weights: Sequence[float] | None = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weighted boxes fusion with one vote per source, called as ensemble-boxes' `weighted_boxes_fusion` is.

    Each source has an entry in `boxes` ((n, 4), `xyxy` in any unit), `scores` and `labels`. A fused box's score is
    the weighted mean over all sources of each one's best score in the cluster, so only the weights' ratios count.
    Boxes that are empty, not finite, or scored under `skip_box_thr` are left out.

    Returns boxes (m, 4), scores (m,) and labels (m,), all float64, by falling score.
    """
    fused_boxes, fused_scores, fused_labels = _fuse(boxes, scores, labels, weights, iou_thr, skip_box_thr)
    return fused_boxes, fused_scores, fused_labels.astype(np.float64)


class WeightedBoxesFusion:
    """`fuse_boxes` on `Detections`. It releases the GIL, so threads can fuse while a model predicts."""

    def __init__(self, iou_thr: float = 0.55, skip_box_thr: float = 0.0) -> None:
        self.iou_thr = _checked_iou(iou_thr)
        self.skip_box_thr = skip_box_thr

    def __call__(self, sources: Sequence[Detections], weights: Sequence[float] | None = None) -> Detections:
        """The fused boxes by falling score, in float32 unless a source is float64."""
        boxes, scores = [source.boxes for source in sources], [source.scores for source in sources]
        labels = [source.labels for source in sources]
        return _like(sources, *_fuse(boxes, scores, labels, weights, self.iou_thr, self.skip_box_thr))


class EnsembleBoxesFusion:
    """A method of ensemble-boxes on `Detections` in pixels. `options` go to the library's function.

    The scores are the library's own: its WBF counts every box as a vote, and its NMS scales scores by the weights.
    """

    def __init__(self, method: str = "wbf", iou_thr: float = 0.55, skip_box_thr: float = 0.0, **options: Any) -> None:
        try:
            import ensemble_boxes
        except ImportError as error:
            raise MmsslError('This fusion needs another package. Run: pip install ensemble-boxes "pandas<3"') from error

        if method not in _LIBRARY_FUNCTIONS:
            raise MmsslError(f"There is no fusion method {method!r}. Choose from {', '.join(_LIBRARY_FUNCTIONS)}.")
        self._function = getattr(ensemble_boxes, _LIBRARY_FUNCTIONS[method])
        accepted = list(inspect.signature(self._function).parameters)[3:]
        if unknown := sorted(options.keys() - (set(accepted) - {"weights"})):
            raise MmsslError(f"The fusion method {method!r} has no option {', '.join(unknown)}.")
        self.method = method
        self.iou_thr = _checked_iou(iou_thr)
        self.skip_box_thr = skip_box_thr
        self.options = options

    def __call__(self, sources: Sequence[Detections], weights: Sequence[float] | None = None) -> Detections:
        """The fused boxes by falling score, in float32 unless a source is float64."""
        relative = relative_weights(weights, len(sources))
        kept = [self._usable(source) for source, weight in zip(sources, relative) if weight > 0]
        corners = Detections.join(kept).boxes
        if not len(corners):
            return Detections()
        # The library wants 0 to 1. Shifting and scaling both axes alike changes no IoU.
        origin = min(float(corners.min()), 0.0)
        scale = 2.0 ** math.ceil(math.log2(float(corners.max()) - origin))
        boxes, scores, labels = self._function(
            [(source.boxes.astype(np.float64) - origin) / scale for source in kept],
            [source.scores.astype(np.float64) for source in kept],
            [source.labels for source in kept],
            weights=None if weights is None else relative[relative > 0],
            iou_thr=self.iou_thr,
            **self.options,
        )
        order = np.argsort(-scores, kind="stable")
        return _like(sources, boxes[order].astype(np.float64) * scale + origin, scores[order], labels[order])

    def _usable(self, source: Detections) -> Detections:
        """Without the boxes that the library would warn of, or divide by zero for."""
        source = source[np.isfinite(source.boxes).all(axis=1) & np.isfinite(source.scores)]
        has_area = (source.boxes[:, 2:] != source.boxes[:, :2]).all(axis=1)
        return source[has_area & (source.scores >= self.skip_box_thr) & (source.scores > 0)]


def relative_weights(weights: Sequence[float] | None, count: int) -> np.ndarray:
    """The checked weights of `count` sources, scaled so that the largest is 1."""
    if weights is None:
        return np.ones(count)
    values = [float(weight) for weight in weights]
    if len(values) != count:
        raise MmsslError(f"Fusion got {len(values)} weights for {count} sources. Give one weight for each.")
    if values and not (min(values) >= 0 and 0 < sum(values) < math.inf):
        raise MmsslError(f"Fusion weights must be finite, not negative and not all 0, but are {values}.")
    return np.array(values) / max(values, default=1.0)


def _checked_iou(iou_thr: float) -> float:
    if not 0 <= iou_thr <= 1:
        raise MmsslError(f"Fusion's IoU threshold must lie between 0 and 1, but is {iou_thr}.")
    return float(iou_thr)


def _fuse(
    boxes: Sequence[Any],
    scores: Sequence[Any],
    labels: Sequence[Any],
    weights: Sequence[float] | None,
    iou_thr: float,
    skip_box_thr: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = list(map(len, scores))
    if not list(map(len, boxes)) == counts == list(map(len, labels)):
        raise MmsslError(
            f"Each source needs as many boxes as scores and labels, but they have {list(map(len, boxes))} boxes, "
            f"{counts} scores and {list(map(len, labels))} labels."
        )
    return fuse(
        _join(boxes, (sum(counts), 4), np.float64, "boxes must be four numbers each"),
        _join(scores, (sum(counts),), np.float64, "scores must be one number each"),
        _join(labels, (sum(counts),), np.int64, "labels must be one whole number each"),
        np.array(counts, np.int64),
        relative_weights(weights, len(counts)),
        _checked_iou(iou_thr),
        float(skip_box_thr),
    )


def _join(parts: Sequence[Any], shape: tuple[int, ...], dtype: type, rule: str) -> np.ndarray:
    """All sources' values in one array of the only layout that the core is compiled for."""
    joined: np.ndarray = np.empty(shape, dtype)
    try:
        if set(map(type, parts)) == {list}:
            _pack(parts, joined)
        elif shape[0]:
            np.concatenate([part for part in parts if len(part)], out=joined, casting="unsafe")
    except (TypeError, ValueError, struct.error) as error:
        raise MmsslError(f"To be fused, {rule}: {error}.") from error
    return joined


def _pack(parts: Sequence[list[Any]], out: np.ndarray) -> None:
    """Fill `out` from plain lists, several times faster than NumPy reads them."""
    values: list[Any] = reduce(list.__iadd__, parts, [])
    if out.ndim == 2:
        if set(map(len, values)) - {out.shape[1]}:
            raise ValueError("one has another length")
        values = reduce(list.__iadd__, values, [])
    out.ravel()[:] = np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))


def _like(sources: Sequence[Detections], boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Detections:
    dtype = np.float64 if any(source.boxes.dtype == np.float64 for source in sources) else np.float32
    return Detections(
        boxes.astype(dtype, copy=False), scores.astype(dtype, copy=False), labels.astype(np.int64, copy=False)
    )
