"""The compiled core of weighted boxes fusion. `fusion.py` checks its input."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mmssl.fusion.sorting import falling_order, radix_sort
from mmssl.jit import compiled, inlined

# A row is a box or a cluster: its corners, its summed weight × score, and its summed votes.
_X1, _Y1, _X2, _Y2, _MASS, _VOTES = range(6)
_FEW = 24  # up to this many boxes of a class are compared faster without an index
_BINS = 31
_AXIS = _BINS + 1
_WORD = 4 * _AXIS

Four = tuple[float, float, float, float]
Bins = tuple[int, int, int, int]


@compiled
def fuse(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    iou_thr: float,
    skip_box_thr: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fuse the joined boxes of several sources, of which source `i` has `counts[i]`. The best box comes first."""
    rows = np.empty((len(scores), 5))
    classes = np.empty(len(scores), np.int64)
    sources = np.empty(len(scores), np.uint32)
    size = end = 0
    best_score = total_weight = 0.0
    for source in range(len(counts)):
        start, end = end, end + counts[source]
        total_weight += weights[source]
        for i in range(start, end):
            x1, y1, x2, y2 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
            usable = 0 < abs((x2 - x1) * (y2 - y1)) < np.inf and max(skip_box_thr, 0.0) <= scores[i] < np.inf
            if usable and weights[source] > 0:
                rows[size, _X1], rows[size, _X2] = min(x1, x2), max(x1, x2)
                rows[size, _Y1], rows[size, _Y2] = min(y1, y2), max(y1, y2)
                rows[size, _MASS] = scores[i] * weights[source]
                classes[size], sources[size] = labels[i], source
                best_score = max(best_score, scores[i])
                size += 1

    order = falling_order(rows, size, _MASS)
    order = radix_sort(order, classes)
    clusters = np.empty((size, 6))
    cluster_classes = np.empty(size, np.int64)
    voted = np.empty((size, len(counts)), np.bool_)
    index = np.empty((size // 64 + 1) * _WORD, np.uint64)
    found = start = 0
    for end in range(1, size + 1):
        if end == size or classes[order[end]] != classes[order[start]]:
            for _ in range(_cluster(rows, sources, order[start:end], iou_thr, clusters[found:], voted, index)):
                cluster_classes[found] = classes[order[start]]
                found += 1
            start = end

    order = falling_order(clusters, found, _VOTES)
    fused_boxes, fused_scores, fused_labels = np.empty((found, 4)), np.empty(found), np.empty(found, np.int64)
    for i in range(found):
        for side in range(4):
            fused_boxes[i, side] = clusters[order[i], side]
        fused_scores[i] = min(clusters[order[i], _VOTES] / total_weight, best_score)  # rounding must not pass 1
        fused_labels[i] = cluster_classes[order[i]]
    return fused_boxes, fused_scores, fused_labels


@compiled
def _cluster(
    rows: np.ndarray,
    sources: np.ndarray,
    members: np.ndarray,
    iou_thr: float,
    clusters: np.ndarray,
    voted: np.ndarray,
    index: np.ndarray,
) -> int:
    """Fill `clusters` from one class's `members`, best first, and return how many there are.

    Each box joins the cluster that it overlaps most, above `iou_thr`. Where there are many, `index` finds those of
    a similar place and size, 64 at a time: bit i of `index[_slot(word, axis, bin)]` says that cluster 64 × word + i
    lies below that bin in centre x, centre y, width or height.
    """
    indexed = len(members) > _FEW
    frame = _frame(rows, members)
    found = 0
    for i in members:
        box, mass = _corners(rows, i), rows[i, _MASS]
        best, best_iou = -1, iou_thr
        if indexed:
            low, high = _window(_place(box, frame), iou_thr)
            for word in range((found + 63) >> 6):
                near = ~np.uint64(0)
                for axis in range(4):
                    near &= index[_slot(word, axis, high[axis] + 1)] ^ index[_slot(word, axis, low[axis])]
                while near:
                    cluster = 64 * word + trailing_zeros(np.int64(near))
                    near &= near - np.uint64(1)
                    iou = _iou(box, _corners(clusters, cluster))
                    if iou > best_iou:
                        best, best_iou = cluster, iou
        else:
            for cluster in range(found):
                iou = _iou(box, _corners(clusters, cluster))
                if iou > best_iou:
                    best, best_iou = cluster, iou

        if best < 0:
            best, found = found, found + 1
            for column in range(5):
                clusters[best, column] = rows[i, column]
            clusters[best, _VOTES] = 0.0
            for source in range(voted.shape[1]):
                voted[best, source] = False
            if indexed:
                if best % 64 == 0:
                    for step in range(_WORD):
                        index[_slot(best >> 6, 0, step)] = 0
                _move(index, best, (_BINS, _BINS, _BINS, _BINS), _bins(_place(box, frame)))
        elif mass > 0:
            before = _corners(clusters, best)
            clusters[best, _MASS] += mass
            for column in range(4):
                clusters[best, column] += mass / clusters[best, _MASS] * (box[column] - before[column])
            if indexed:
                _move(index, best, _bins(_place(before, frame)), _bins(_place(_corners(clusters, best), frame)))
        if not voted[best, sources[i]]:  # a source's first box in a cluster is its best
            voted[best, sources[i]] = True
            clusters[best, _VOTES] += mass
    return found


@inlined
def _window(place: Four, iou_thr: float) -> tuple[Bins, Bins]:
    """The lowest and highest bins of the boxes that can overlap the one at `place` by more than `iou_thr`.

    An IoU above t keeps the centres within (1 - t) / 2t of either box's size, and the sizes within a factor of t.
    """
    x, y, width, height = place
    least = iou_thr * (1 - 1e-9)
    most = 1 / least
    reach = (most - 1) / 2
    low = (x - width * reach, y - height * reach, width * least, height * least)
    return _bins(low), _bins((x + width * reach, y + height * reach, width * most, height * most))


@inlined
def _slot(word: int, axis: int, bin_: int) -> np.uint64:
    return np.uint64(word * _WORD + axis * _AXIS + bin_)


@inlined
def _move(index: np.ndarray, cluster: int, before: Bins, after: Bins) -> None:
    if before != after:
        _flip(index, cluster, 0, before[0], after[0])  # spelt out, since a loop over the axes does not vectorise
        _flip(index, cluster, 1, before[1], after[1])
        _flip(index, cluster, 2, before[2], after[2])
        _flip(index, cluster, 3, before[3], after[3])


@inlined
def _flip(index: np.ndarray, cluster: int, axis: int, before: int, after: int) -> None:
    bit, first, last = np.uint64(1) << np.uint64(cluster & 63), min(before, after), max(before, after)
    for bin_ in range(_AXIS):  # all of them, since a fixed count becomes a few vector instructions
        index[_slot(cluster >> 6, axis, bin_)] ^= bit * np.uint64((first < bin_) & (bin_ <= last))


@inlined
def _frame(rows: np.ndarray, members: np.ndarray) -> Four:
    """The origin and the two scales that spread `members` over the bins."""
    left = top = np.inf
    right = bottom = -np.inf
    for i in members:
        left, right = min(left, rows[i, _X1]), max(right, rows[i, _X2])
        top, bottom = min(top, rows[i, _Y1]), max(bottom, rows[i, _Y2])
    return left, top, _BINS / (right - left), _BINS / (bottom - top)


@inlined
def _corners(rows: np.ndarray, i: int) -> Four:
    row = np.uint64(i)  # spares the test for a negative index
    return rows[row, _X1], rows[row, _Y1], rows[row, _X2], rows[row, _Y2]


@inlined
def _place(box: Four, frame: Four) -> Four:
    """Centre and size, measured in bins."""
    (x1, y1, x2, y2), (left, top, x_scale, y_scale) = box, frame
    return ((x1 + x2) / 2 - left) * x_scale, ((y1 + y2) / 2 - top) * y_scale, (x2 - x1) * x_scale, (y2 - y1) * y_scale


@inlined
def _bins(place: Four) -> Bins:
    return _bin(place[0]), _bin(place[1]), _bin(place[2]), _bin(place[3])


@inlined
def _bin(position: float) -> int:
    position = position if position > 0 else 0.0
    return int(position if position < _BINS - 1 else _BINS - 1.0)


@inlined
def _iou(one: Four, other: Four) -> float:
    width = max(min(one[2], other[2]) - max(one[0], other[0]), 0.0)
    height = max(min(one[3], other[3]) - max(one[1], other[1]), 0.0)
    areas = (one[2] - one[0]) * (one[3] - one[1]) + (other[2] - other[0]) * (other[3] - other[1])
    return width * height / (areas - width * height)
