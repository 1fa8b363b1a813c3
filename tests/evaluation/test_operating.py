import numpy as np
import pytest

from mmssl.evaluation.operating import operating_points
from mmssl.io.records import Annotations, Detections, LabeledImage


def scene(random, id_):
    """Boxes far apart. Detections lie on them under any class, some twice, or on the empty row below."""
    count = int(random.integers(0, 6))
    boxes = np.array([[100 * n, 0, 100 * n + 50, 50] for n in range(count)], float).reshape(-1, 4)
    labels, rows = random.integers(0, 3, count), random.integers(0, max(count, 1), 2 * count)
    right, astray = random.random((2, len(rows))) < [[0.6], [0.2]]
    scores = (0.05 + 0.5 * random.random(len(rows)) + 0.3 * (right & ~astray)).round(2).astype(np.float32)
    given = np.where(right, labels[rows], random.integers(0, 4, len(rows)))
    found = Detections(boxes[rows] + np.outer(astray, [0, 200, 0, 200]), scores, given)
    return LabeledImage(id_, "", "", 600, 300, boxes, labels, np.zeros(count, bool)), found


def confusion(scenes, confidences):
    """True class by given class, with none of either in the last place."""
    counts = np.zeros((5, 5), int)
    for image, found in filter(lambda pair: len(pair[1]), scenes):
        found = found[found.scores >= np.array(confidences)[found.labels]]
        found = found[np.lexsort((found.labels, -found.scores))]
        counts[4, :4] += np.bincount(found.labels, minlength=4)
        for box, label in zip(image.boxes, image.labels):
            on_it = found.labels[(found.boxes == box).all(1)].tolist()
            given = label if label in on_it else next(iter(on_it), 4)
            counts[label, given] += 1
            counts[4, given] -= given < 4
    return counts


def f1(counts):
    return (2 * np.diag(counts) / np.maximum(counts.sum(0) + counts.sum(1), 1))[:3]


def test_no_confidence_has_a_better_f1_and_every_box_is_accounted_for():
    random = np.random.default_rng(0)
    scenes = [scene(random, int(id_)) for id_ in random.permutation(60)]
    truth = Annotations(tuple("abcd"), (1, 2, 3, 4), [image for image, _ in scenes])
    points = list(operating_points(truth, {image.id: found for image, found in scenes}, None).values())

    counts = confusion(scenes, [point.confidence for point in points])
    tried = [confusion(scenes, [step / 100 + 0.005] * 4) for step in range(90)]
    assert f1(counts) == pytest.approx(np.max(list(map(f1, tried)), axis=0))
    assert (f1(counts) > f1(tried[0]) + 0.03).all()
    for label, point in enumerate(points):
        mixed = {name: n for name, n in zip("abcd", counts[label]) if n and name != "abcd"[label]}
        assert (point.right, point.missed, point.spurious) == (counts[label, label], counts[label, 4], counts[4, label])
        assert (point.taken_for, point.measured) == (mixed, label < 3)
    assert any(point.taken_for for point in points)
    assert points[0].precision == counts[0, 0] / counts[:, 0].sum()
    assert points[0].recall == counts[0, 0] / counts[0].sum()
    pooled = [2 * np.trace(own[:4, :4]) / (own[:4].sum() + own[:, :4].sum()) for own in tried]
    assert points[3].recall is None and points[3].confidence == pytest.approx(np.argmax(pooled) / 100 + 0.005)


def test_own_ious_crowds_and_a_detector_that_finds_nothing():
    boxes = np.array([[0, 0, 10, 10], [50, 0, 60, 10], [100, 0, 200, 50]], float)
    image = LabeledImage(1, "", "", 200, 50, boxes, np.zeros(3, int), np.array([False, False, True]))
    truth = Annotations(("car",), (1,), [image])
    given = np.array([[110, 0, 120, 10], [0, 0, 10, 10], [50, 0, 56, 10]], float)  # the last has an IoU of 0.6
    found = {1: Detections(given, np.array([0.9, 0.8, 0.4]), np.zeros(3, int))}
    loose, strict = (operating_points(truth, found, iou)["car"] for iou in (0.5, 0.7))
    assert (loose.confidence, loose.precision, loose.recall) == (0.2, 1, 1)
    assert (strict.confidence, strict.precision, strict.recall, strict.missed) == (0.6, 1, 0.5, 1)
    nothing = operating_points(truth, {1: Detections()}, None)["car"]
    assert (nothing.confidence, nothing.measured, nothing.precision, nothing.missed) == (0.5, False, None, 2)
