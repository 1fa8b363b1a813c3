"""Our metric beside `CocoMetric`, and `mmssl eval` beside pycocotools. Run as `python -m benchmarks.scoring`."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, agree_within, side_by_side, table
from mmssl.io.annotations import write_coco
from mmssl.io.records import Annotations, Detections, Id, LabeledImage
from mmssl.io.results import write_results

DETECTIONS = 300
WIDTH, HEIGHT = 1920, 1080

# COCOeval's summary needs a cap of 100, so AP is taken from its table.
PYCOCOTOOLS = f"""
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
run = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
run.params.maxDets = [1, 10, {DETECTIONS}]
run.evaluate()
run.accumulate()
precision = run.eval["precision"][:, :, :, 0, -1]
print(precision[precision > -1].mean())
"""


def make_data(images: int, classes: int, objects: int = 10) -> tuple[Annotations, dict[Id, Detections]]:
    """Images with `objects` true boxes. A fifth of the detections lie near one, and the rest anywhere."""
    random = np.random.default_rng(0)

    def scatter(count: int) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.exp(random.uniform(np.log(12), np.log(400), (count, 2)))
        corners = random.uniform(0, (WIDTH, HEIGHT) - sizes)
        return np.hstack([corners, corners + sizes]), random.integers(classes, size=count)

    truth = Annotations(tuple(f"class{label}" for label in range(classes)), tuple(range(1, classes + 1)), [])
    detections: dict[Id, Detections] = {}
    for number in range(1, images + 1):
        true_boxes, true_labels = scatter(objects)
        crowds = random.random(objects) < 0.02
        truth.images.append(LabeledImage(number, "", f"{number}.jpg", WIDTH, HEIGHT, true_boxes, true_labels, crowds))
        boxes, labels = scatter(DETECTIONS)
        scores = random.uniform(0.001, 0.3, DETECTIONS)
        near = random.integers(objects, size=DETECTIONS // 5)
        errors = random.normal(0, 0.1, (len(near), 4))
        boxes[: len(near)] = true_boxes[near] + errors * np.tile(true_boxes[near, 2:] - true_boxes[near, :2], 2)
        labels[: len(near)] = true_labels[near]
        scores[: len(near)] = np.exp(-15 * (errors**2).sum(axis=1))
        found = Detections(boxes.astype(np.float32), scores.astype(np.float32), labels)
        detections[number] = found[np.argsort(-scores)]
    return truth, detections


def compare_metrics(folder: Path, images: int, classes: int) -> Row:
    """From building the metric, which reads the annotations, to its figures."""
    import torch
    from mmdet.evaluation import CocoMetric

    from mmssl.evaluation.metric import PerClassIoUMetric

    truth, detections = make_data(images, classes)
    write_coco(folder / "truth.json", truth)
    samples = [
        {
            "img_id": id_,
            "ori_shape": (HEIGHT, WIDTH),
            "pred_instances": {
                "bboxes": torch.from_numpy(found.boxes),
                "scores": torch.from_numpy(found.scores),
                "labels": torch.from_numpy(found.labels),
            },
        }
        for id_, found in detections.items()
    ]

    def evaluate(kind: type) -> dict[str, float]:
        with contextlib.redirect_stdout(io.StringIO()):
            metric = kind(ann_file=str(folder / "truth.json"))
            metric.dataset_meta = {"classes": truth.classes}
            metric.process({}, samples)
            return metric.evaluate(len(samples))

    ours, peer = side_by_side(lambda: evaluate(PerClassIoUMetric), lambda: evaluate(CocoMetric), rounds=1)
    difference = max(abs(ours.result[key] - value) for key, value in peer.result.items())
    agreement = agree_within(difference, 5e-4, "its six figures, which it rounds,")
    return Row(f"Score as a metric: {_describe(images, classes)}", "CocoMetric", ours.seconds, peer.seconds, agreement)


def compare_processes(folder: Path, images: int, classes: int) -> Row:
    """From starting Python to the printed score."""
    truth, detections = make_data(images, classes)
    files = [str(folder / "truth.json"), str(folder / "results.json")]
    write_coco(files[0], truth)
    write_results(files[1], detections.items(), truth.category_ids)

    def python(*arguments: str) -> str:
        return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout

    ours, peer = side_by_side(
        lambda: json.loads(python("-m", "mmssl", "eval", *files, "--json"))["AP"],
        lambda: float(python("-c", PYCOCOTOOLS, *files).split()[-1]),
        rounds=1,
    )
    agreement = agree_within(abs(ours.result - peer.result), 1e-6, "AP")
    return Row(f"`mmssl eval`: {_describe(images, classes)}", "pycocotools", ours.seconds, peer.seconds, agreement)


def _describe(images: int, classes: int) -> str:
    return f"{images:,} images, {DETECTIONS} detections each, {classes} class{'es' * (classes > 1)}"


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        return [compare_metrics(Path(folder), 500, 6), compare_processes(Path(folder), 1000, 6)]


if __name__ == "__main__":
    print(table(rows()))
