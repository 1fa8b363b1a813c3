"""`mmssl.fuse_boxes` beside ensemble-boxes. Run as `python -m benchmarks.fusion`."""

import numpy as np
from ensemble_boxes import weighted_boxes_fusion

import mmssl
from benchmarks.timing import Row, agree_within, side_by_side, table

# Sources, boxes a source, classes.
CASES = ((5, 100, 6), (25, 30, 6), (25, 100, 6), (25, 300, 6), (25, 300, 1), (25, 300, 80))
BOXES_PER_CASE = 20_000

Views = tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]


def make_views(random: np.random.Generator, sources: int, boxes: int, classes: int) -> Views:
    """One image as each source sees it: most of its objects, a little displaced, and strays with low scores."""

    def scatter(count: int) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.exp(random.uniform(np.log(0.02), np.log(0.25), (count, 2)))
        corners = random.uniform(0.01, 0.99 - sizes)
        return np.hstack([corners, corners + sizes]), random.integers(classes, size=count)

    objects, object_labels = scatter(boxes)
    strengths = random.uniform(0.1, 1, boxes)
    views: Views = ([], [], [])
    for _ in range(sources):
        strays, stray_labels = scatter(boxes)
        seen = random.random(boxes) < 0.7
        displaced = objects + random.normal(0, 0.04, (boxes, 4)) * np.tile(objects[:, 2:] - objects[:, :2], 2)
        scores = np.where(seen, strengths, 0.2) * random.uniform(0.5, 1, boxes)
        order = np.argsort(-scores)
        views[0].append(np.where(seen[:, None], displaced, strays).clip(0, 1)[order])
        views[1].append(scores[order])
        views[2].append(np.where(seen, object_labels, stray_labels)[order])
    return views


def largest_difference(ours: tuple[np.ndarray, ...], theirs: tuple[np.ndarray, ...]) -> float:
    """Between the fused boxes and labels. Scores differ by design wherever a source votes twice."""
    mine, peer = (np.column_stack([boxes, labels]) for boxes, _, labels in (ours, theirs))
    if len(mine) != len(peer):
        return np.inf
    return max(np.abs(peer - box).max(axis=1).min() for box in mine)


def compare(sources: int, boxes: int, classes: int) -> Row:
    random = np.random.default_rng(0)
    images = [make_views(random, sources, boxes, classes) for _ in range(BOXES_PER_CASE // (sources * boxes))]
    mmssl.fuse_boxes(*images[0])  # loads the compiled code
    ours, peer = side_by_side(
        lambda: [mmssl.fuse_boxes(*views) for views in images],
        lambda: [weighted_boxes_fusion(*views) for views in images],
    )
    return Row(
        f"Fuse {sources} views of {boxes} boxes, {classes} class{'es' * (classes > 1)}",
        "ensemble-boxes",
        ours.seconds / len(images),
        peer.seconds / len(images),
        agree_within(max(map(largest_difference, ours.result, peer.result)), 1e-5, "boxes"),
    )


def rows() -> list[Row]:
    return [compare(*case) for case in CASES]


if __name__ == "__main__":
    print(table(rows()))
