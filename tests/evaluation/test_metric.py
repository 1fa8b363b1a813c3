import json

import numpy as np
import pytest
import torch
from mmdet.evaluation import CocoMetric
from mmengine.registry import METRICS

from mmssl.errors import MmsslError
from mmssl.evaluation.metric import PerClassIoUMetric
from mmssl.evaluation.scoring import score
from mmssl.io.annotations import write_coco


@pytest.fixture
def scene(make_scene, tmp_path):
    """Its classes are in id order, which `CocoMetric` needs."""
    truth, detections = make_scene(3)
    truth.category_ids = (2, 4, 6)
    write_coco(tmp_path / "truth.json", truth)
    return truth, detections, str(tmp_path / "truth.json")


def evaluate(metric, truth, detections, classes=None):
    metric.dataset_meta = {"classes": classes or truth.classes}
    for image in truth.images:
        found = detections[image.id]
        arrays = {"bboxes": found.boxes, "scores": found.scores, "labels": found.labels}
        sample = {
            "img_id": image.id,
            "ori_shape": (image.height, image.width),
            "pred_instances": {key: torch.from_numpy(array) for key, array in arrays.items()},
        }
        if not getattr(metric, "ann_file", None):
            rows = zip(image.boxes.tolist(), image.labels.tolist(), image.ignore.tolist())
            sample["instances"] = [{"bbox": box, "bbox_label": label, "ignore_flag": flag} for box, label, flag in rows]
        metric.process({}, [sample])
    return metric.evaluate(len(truth.images))


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"classwise": True},
        {"iou_thrs": np.array([0.3, 0.6]), "metric_items": ["mAP", "mAP_m"]},
        {"metric_items": ["AR@100"]},
    ],
)
def test_stands_in_for_coco_metric(scene, from_file, options):
    truth, detections, path = scene
    options = options | {"ann_file": path if from_file else None}
    theirs = evaluate(CocoMetric(**options), truth, detections)
    theirs.pop("coco/none_precision", None)  # NaN there, absent here
    metric = METRICS.build({"type": "mmssl.PerClassIoUMetric", "ious": {"car": 0.7}} | options)
    ours = evaluate(metric, truth, detections)
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=5e-4)
    expected = score(truth, detections, {"car": 0.7})
    assert (ours["coco/mAP"], ours["coco/car_AP"]) == (expected.mAP, expected.classes["car"].mAP)
    assert "coco/none_AP" not in ours
    assert evaluate(metric, truth, detections) == ours


def test_scores_only_the_images_given_with_classes_by_name(scene):
    truth, detections, path = scene
    del truth.images[2:]
    expected = score(truth, detections).mAP
    for found in detections.values():
        found.labels[:] = 2 - found.labels
    assert evaluate(PerClassIoUMetric(path), truth, detections, ("None", "Bus", "Car"))["coco/mAP"] == expected


def test_another_splits_file_is_named(scene):
    truth, detections, path = scene
    detections[99], truth.images[0].id = detections[0], 99
    with pytest.raises(MmsslError, match=r"truth\.json has no image 99"):
        evaluate(PerClassIoUMetric(path), truth, detections)


def test_format_only_writes_the_files_ids(scene, tmp_path):
    truth, detections, path = scene
    metric = PerClassIoUMetric(path, format_only=True, outfile_prefix=str(tmp_path / "out/test"))
    assert evaluate(metric, truth, detections) == {}
    records = json.loads((tmp_path / "out/test.bbox.json").read_text())
    assert len(records) == sum(map(len, detections.values()))
    assert {record["category_id"] for record in records} == {2, 4, 6}
