"""The compiled core of weighted boxes fusion. `fusion.py` checks its input."""

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_inlined = njit(cache=True, nogil=True, error_model="numpy", inline="always")

# A row is a box or a cluster: its corners, its summed weight × score, and its summed votes.
_X1, _Y1, _X2, _Y2, _MASS, _VOTES = range(6)
_BOXES_PER_CELL = 4


@_compiled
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
    sources = np.empty(len(scores), np.int64)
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

    order = _falling_order(rows, size, _MASS)
    order = _radix_sort(order, classes)
    clusters = np.empty((size, 6))
    cluster_classes = np.empty(size, np.int64)
    voted = np.empty((size, len(counts)), np.bool_)
    links = np.empty((3, size + 1), np.int32)
    found = start = 0
    for end in range(1, size + 1):
        if end == size or classes[order[end]] != classes[order[start]]:
            before = found
            found = _cluster(rows, sources, order[start:end], iou_thr, clusters, found, voted, links)
            for cluster in range(before, found):
                cluster_classes[cluster] = classes[order[start]]
            start = end

    order = _falling_order(clusters, found, _VOTES)
    fused_boxes, fused_scores, fused_labels = np.empty((found, 4)), np.empty(found), np.empty(found, np.int64)
    for i in range(found):
        for side in range(4):
            fused_boxes[i, side] = clusters[order[i], side]
        fused_scores[i] = min(clusters[order[i], _VOTES] / total_weight, best_score)  # rounding must not pass 1
        fused_labels[i] = cluster_classes[order[i]]
    return fused_boxes, fused_scores, fused_labels


@_compiled
def _cluster(
    rows: np.ndarray,
    sources: np.ndarray,
    members: np.ndarray,
    iou_thr: float,
    clusters: np.ndarray,
    found: int,
    voted: np.ndarray,
    links: np.ndarray,
) -> int:
    """Append the clusters of one class's `members`, best first, to the `found` ones, and return the new count.

    Each box joins the cluster that it overlaps most, above `iou_thr`. Clusters are chained in the cells of a grid by
    their centres. An IoU above t keeps two centres within (1 - t) / 2t of either box's size, so few cells are read.
    """
    left = top = np.inf
    right = bottom = -np.inf
    for i in members:
        left, right = min(left, rows[i, _X1]), max(right, rows[i, _X2])
        top, bottom = min(top, rows[i, _Y1]), max(bottom, rows[i, _Y2])
    side = max(int(np.sqrt(len(members) / _BOXES_PER_CELL)), 1)
    x_scale, y_scale = side / (right - left), side / (bottom - top)
    reach = (1 - iou_thr) / (2 * iou_thr) + 1e-9
    first_in_cell, following, cell_of = links[0], links[1], links[2]
    for cell in range(side * side):
        first_in_cell[cell] = -1

    for i in members:
        x1, y1, x2, y2, mass = rows[i, _X1], rows[i, _Y1], rows[i, _X2], rows[i, _Y2], rows[i, _MASS]
        x, y = ((x1 + x2) / 2 - left) * x_scale, ((y1 + y2) / 2 - top) * y_scale
        x_reach, y_reach = (x2 - x1) * reach * x_scale, (y2 - y1) * reach * y_scale
        best, best_iou = -1, iou_thr
        for row in range(_cell(y - y_reach, side), _cell(y + y_reach, side) + 1):
            for column in range(_cell(x - x_reach, side), _cell(x + x_reach, side) + 1):
                cluster = first_in_cell[row * side + column]
                while cluster >= 0:
                    iou = _iou(clusters, cluster, x1, y1, x2, y2)
                    if iou > best_iou or (iou == best_iou and cluster < best):
                        best, best_iou = cluster, iou
                    cluster = following[cluster]

        if best < 0:
            best, found = found, found + 1
            for column in range(5):
                clusters[best, column] = rows[i, column]
            clusters[best, _VOTES], cell_of[best] = 0.0, -1
            for source in range(voted.shape[1]):
                voted[best, source] = False
        elif mass > 0:
            clusters[best, _MASS] += mass
            share = mass / clusters[best, _MASS]
            for column in range(4):
                clusters[best, column] += share * (rows[i, column] - clusters[best, column])
        if not voted[best, sources[i]]:  # a source's first box in a cluster is its best
            voted[best, sources[i]] = True
            clusters[best, _VOTES] += mass

        x = ((clusters[best, _X1] + clusters[best, _X2]) / 2 - left) * x_scale
        y = ((clusters[best, _Y1] + clusters[best, _Y2]) / 2 - top) * y_scale
        cell = _cell(y, side) * side + _cell(x, side)
        if cell != cell_of[best]:
            if cell_of[best] >= 0:
                _unchain(first_in_cell, following, cell_of[best], best)
            following[best], first_in_cell[cell], cell_of[best] = first_in_cell[cell], best, cell
    return found


@_inlined
def _cell(position: float, side: int) -> int:
    return int(min(position, side - 1.0)) if position > 0 else 0


@_inlined
def _iou(clusters: np.ndarray, cluster: int, x1: float, y1: float, x2: float, y2: float) -> float:
    left, top = clusters[cluster, _X1], clusters[cluster, _Y1]
    right, bottom = clusters[cluster, _X2], clusters[cluster, _Y2]
    shared = max(min(x2, right) - max(x1, left), 0.0) * max(min(y2, bottom) - max(y1, top), 0.0)
    return shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)


@_compiled
def _unchain(first_in_cell: np.ndarray, following: np.ndarray, cell: int, cluster: int) -> None:
    before = first_in_cell[cell]
    if before == cluster:
        first_in_cell[cell] = following[cluster]
        return
    while following[before] != cluster:
        before = following[before]
    following[before] = following[cluster]


@_compiled
def _falling_order(rows: np.ndarray, size: int, column: int) -> np.ndarray:
    """The first `size` rows by a falling column that is not negative. Equal rows keep their order."""
    values, order = np.empty(size), np.empty(size, np.int64)
    for i in range(size):
        values[i], order[i] = abs(rows[i, column]), i
    keys = values.view(np.int64)  # such floats sort as their bits do
    for i in range(size):
        keys[i] = -keys[i]
    return _radix_sort(order, keys)


@_compiled
def _radix_sort(order: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Reorder `order` stably by rising `keys[order]`, in about linear time where comparison sorts mispredict.

    Each span is dealt into as many buckets as it has items. Full buckets are dealt again, and insertion ends the job.
    """
    size = len(order)
    dealt, ends = np.empty(size, np.int64), np.empty(2 * size + 2, np.int64)
    spans = np.empty((size // 16 + 1, 2), np.int64)
    spans[0, 0], spans[0, 1] = 0, size
    pending = 1 if size > 16 else 0
    while pending:
        pending -= 1
        start, end = spans[pending, 0], spans[pending, 1]
        low = high = keys[order[start]]
        for i in range(start, end):
            low, high = min(low, keys[order[i]]), max(high, keys[order[i]])
        shift = 0
        while not 0 <= (high >> shift) - (low >> shift) < 2 * (end - start):
            shift += 1
        low >>= shift
        buckets = (high >> shift) - low + 1
        for bucket in range(buckets):
            ends[bucket] = 0
        for i in range(start, end):
            dealt[i] = order[i]
            ends[(keys[order[i]] >> shift) - low] += 1
        position = start
        for bucket in range(buckets):
            if ends[bucket] > 16 and shift > 0:
                spans[pending, 0], spans[pending, 1] = position, position + ends[bucket]
                pending += 1
            position, ends[bucket] = position + ends[bucket], position
        for i in range(start, end):
            bucket = (keys[dealt[i]] >> shift) - low
            order[ends[bucket]] = dealt[i]
            ends[bucket] += 1
    for i in range(1, size):
        item = order[i]
        while i > 0 and keys[order[i - 1]] > keys[item]:
            order[i] = order[i - 1]
            i -= 1
        order[i] = item
    return order
