"""Compiled stable sorts for fusion, where NumPy's would take as long as all the rest.

numba keeps them inside the cached code of `clustering.py`: touch that file after changing this one.
"""

import numpy as np

from mmssl.jit import compiled


@compiled
def falling_order(rows: np.ndarray, size: int, column: int) -> np.ndarray:
    """The first `size` rows by a falling column that is not negative. Equal rows keep their order."""
    values, order = np.empty(size), np.empty(size, np.uint32)
    for i in range(size):
        values[i], order[i] = abs(rows[i, column]), i
    keys = values.view(np.int64)  # such floats sort as their bits do
    for i in range(size):
        keys[i] = -keys[i]
    return radix_sort(order, keys)


@compiled
def radix_sort(order: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Reorder `order` stably by rising `keys[order]`, in about linear time where comparison sorts mispredict.

    Each span is dealt into as many buckets as it has items. Full buckets are dealt again, and insertion ends the job.
    """
    size = len(order)
    dealt, ends = np.empty(size, np.uint32), np.empty(2 * size + 2, np.uint32)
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
