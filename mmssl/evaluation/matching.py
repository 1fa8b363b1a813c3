"""COCO's matching of detections to true boxes, for a whole data set at once and with no cap on detections.

It is plain NumPy, so that `mmssl eval` waits for no compiler.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.ids import id_order, normal_id
from mmssl.io.records import Annotations, Detections, Id

AreaRange = tuple[float, float]
ANY_AREA: AreaRange = (-np.inf, np.inf)
_PAIRS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Matches:
    """What became of every detection, in flat arrays sorted by class and then by falling score.

    `image` indexes the truth's images. A `hit` found a true box; an `ignored` detection fell on an ignored box, and
    is neither right nor wrong. `truths` (images, classes) counts the true boxes that are not ignored.
    `row` is a detection's place, and `true` that of the box that a hit found, counted through the images in order.
    """

    image: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    hit: np.ndarray
    ignored: np.ndarray
    truths: np.ndarray
    row: np.ndarray
    true: np.ndarray

    def class_spans(self) -> list[slice]:
        """Where each class lies in the flat arrays."""
        ends = np.searchsorted(self.labels, np.arange(self.truths.shape[1] + 1)).tolist()
        return [slice(start, end) for start, end in pairwise(ends)]


class Matcher:
    """Finds once the pairs that overlap by `lowest_iou` or more, and then matches them at any IoU from there up.

    `detections` is keyed by image id. Those of images that `truth` lacks are left out.
    """

    def __init__(self, truth: Annotations, detections: Mapping[Id, Detections], lowest_iou: float) -> None:
        self.classes = truth.classes
        self._shape = (len(truth.images), len(truth.classes))
        # Equal scores are ranked by image id, as in pycocotools.
        by_id = sorted(range(len(truth.images)), key=lambda index: id_order(truth.images[index].id))
        given = {normal_id(id_): found for id_, found in detections.items()}
        nothing = Detections()
        parts = [given.get(normal_id(truth.images[index].id), nothing) for index in by_id]
        found = Detections.join(parts)
        if len(found) and not 0 <= found.labels.min() <= found.labels.max() < len(self.classes):
            raise MmsslError(
                f"The detections have labels from {found.labels.min()} to {found.labels.max()}, but there are "
                f"{len(self.classes)} classes. Make the model's num_classes agree with the data's classes."
            )
        image = np.repeat(np.array(by_id, np.int64), [len(part) for part in parts])
        labels = found.labels.astype(np.int64, copy=False)
        boxes = _columns(found.boxes)

        # A cell is one class in one image.
        cells = [index * len(self.classes) + each.labels.astype(np.int64) for index, each in enumerate(truth.images)]
        true_cells = np.concatenate([np.zeros(0, np.int64), *cells])
        by_cell = np.argsort(true_cells, kind="stable")
        true_boxes = _columns(np.concatenate([np.zeros((0, 4)), *(each.boxes for each in truth.images)])[by_cell])
        self._crowd = np.concatenate([np.zeros(0, bool), *(each.ignore for each in truth.images)])[by_cell] != 0
        self._true_cells, self._true_areas = true_cells[by_cell], _areas(true_boxes)

        order = _ranking(labels, found.scores, len(self.classes))
        self._image, self._labels, self._scores = image[order], labels[order], found.scores[order]
        self._areas = _areas(boxes)[order]
        self._true_rows, self._rows = by_cell, np.empty_like(order)
        self._rows[np.argsort(image, kind="stable")] = np.arange(len(order))
        self._rows = self._rows[order]
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))

        chunks = self._overlaps(boxes, image * len(self.classes) + labels, true_boxes, _reachable(lowest_iou))
        rows, truths, ious = map(np.concatenate, zip(*chunks))
        # Best detection first; within it the largest overlap, and among equals the last box, as in pycocotools.
        preferred = np.lexsort((-truths, -ious, rank[rows]))
        self._pair_found, self._pair_true, self._pair_iou = rank[rows][preferred], truths[preferred], ious[preferred]

    def match(self, ious: np.ndarray | float, area: AreaRange = ANY_AREA) -> Matches:
        """Match at one IoU, or one per class. True boxes and misses outside `area` are ignored."""
        thresholds = np.broadcast_to(_reachable(ious), len(self.classes))
        close = self._pair_iou >= thresholds[self._labels[self._pair_found]]
        found, true = self._pair_found[close], self._pair_true[close]
        counted = ~self._crowd & ~_outside(self._true_areas, area)

        hit = np.zeros(len(self._labels), bool)
        first_choice = counted[true]
        partners = self._assign(found[first_choice], true[first_choice], hit)
        ignored = np.zeros_like(hit)
        second_choice = ~first_choice & ~hit[found]
        self._assign(found[second_choice], true[second_choice], ignored)
        if area != ANY_AREA:
            ignored |= _outside(self._areas, area) & ~hit
        truths = np.bincount(self._true_cells[counted], minlength=self._shape[0] * self._shape[1])
        return Matches(
            self._image, self._labels, self._scores, hit, ignored, truths.reshape(self._shape), self._rows, partners
        )

    def _assign(self, found: np.ndarray, true: np.ndarray, served: np.ndarray) -> np.ndarray:
        """Mark in `served` the detections that get a box when each in turn takes the best one left.

        A pair is certain once it is the first left of both its detection and its true box. Each pass settles all
        such pairs together. A crowd is never used up. Returns the row of the box that each one got.
        """
        taken, partners = np.zeros(len(self._crowd), bool), np.zeros(len(served), np.int64)
        first_in_line = np.empty(len(self._crowd), np.int64)
        while len(found):
            first_in_line[true] = len(served)
            np.minimum.at(first_in_line, true, found)
            certain = (first_in_line[true] == found) | self._crowd[true]
            certain[1:] &= found[1:] != found[:-1]
            served[found[certain]] = True
            partners[found[certain]] = self._true_rows[true[certain]]
            taken[true[certain]] = ~self._crowd[true[certain]]
            left = ~(served[found] | taken[true])
            found, true = found[left], true[left]
        return partners

    def _overlaps(
        self, boxes: np.ndarray, cells: np.ndarray, true_boxes: np.ndarray, lowest_iou: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Chunks of (detection, true box, IoU) in one cell. With a crowd, IoU is the detection's share inside it."""
        per_cell = np.bincount(self._true_cells, minlength=self._shape[0] * self._shape[1])
        counts, firsts = per_cell[cells], (np.cumsum(per_cell) - per_cell)[cells]
        cuts = np.searchsorted(np.cumsum(counts), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
        for chunk in np.split(np.arange(len(cells)), cuts):
            sizes = counts[chunk]
            rows = np.repeat(chunk, sizes)
            true = np.arange(len(rows)) + np.repeat(firsts[chunk] - np.cumsum(sizes) + sizes, sizes)
            width = _shared_length(boxes[0::2], rows, true_boxes[0::2], true)
            meet = np.flatnonzero(width > 0)
            rows, true = rows[meet], true[meet]
            shared = width[meet] * _shared_length(boxes[1::2], rows, true_boxes[1::2], true)
            meet = np.flatnonzero(shared > 0)
            rows, true, shared = rows[meet], true[meet], shared[meet]
            own = _areas(boxes[:, rows])
            ious = shared / np.where(self._crowd[true], own, own + self._true_areas[true] - shared)
            close = ious >= lowest_iou
            yield rows[close], true[close], ious[close]


def _ranking(labels: np.ndarray, scores: np.ndarray, class_count: int) -> np.ndarray:
    """The stable order by class and then by falling score."""
    order = np.argsort(labels.astype(np.min_scalar_type(class_count)), kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(labels))):
        rows[:] = rows[np.argsort(-scores[rows], kind="stable")]
    return order


def _reachable(ious: np.ndarray | float) -> np.ndarray:
    """An IoU of 1 is lowered a hair, so that rounding cannot fail a perfect box."""
    return np.minimum(ious, 1 - 1e-10)


def _columns(boxes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(boxes.T, np.float64)


def _areas(columns: np.ndarray) -> np.ndarray:
    return (columns[2] - columns[0]) * (columns[3] - columns[1])


def _shared_length(spans: np.ndarray, rows: np.ndarray, other_spans: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    ends = np.minimum(spans[1][rows], other_spans[1][other_rows])
    return ends - np.maximum(spans[0][rows], other_spans[0][other_rows])


def _outside(areas: np.ndarray, area: AreaRange) -> np.ndarray:
    return (areas < area[0]) | (areas > area[1])
