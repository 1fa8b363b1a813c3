"""Our scoring as an MMEngine metric."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric
from mmengine.fileio import get_local_path
from mmengine.logging import print_log

from mmssl.errors import MmsslError
from mmssl.evaluation.matching import ANY_AREA, AreaRange, Matcher
from mmssl.evaluation.scoring import COCO_IOUS, Ious, class_aps, class_ious, summarise
from mmssl.evaluation.table import score_table
from mmssl.io.annotations import is_yolo_file, read_annotations
from mmssl.io.files import listing
from mmssl.io.ids import UniqueIds, normal_id, spelt_id
from mmssl.io.paths import path_text
from mmssl.io.records import Annotations, Detections, LabeledImage
from mmssl.io.results import write_results
from mmssl.io.run_records import Scores
from mmssl.registry import METRICS

_AREAS: dict[str, AreaRange] = {"mAP_s": (0, 32**2), "mAP_m": (32**2, 96**2), "mAP_l": (96**2, np.inf)}
_ITEMS = ("mAP", "mAP_50", "mAP_75", *_AREAS)

Sample = dict[str, Any]


@METRICS.register_module()
class PerClassIoUMetric(CocoMetric):
    """A `CocoMetric` that adds `<class>_AP`, each class's AP at its own IoU, and their mean `mAP`.

    It scores the images that it is given, with no cap on detections and no rounding. Their true boxes come from
    `ann_file`, whose classes are matched by name, or without one from each sample's `instances`. Recalls, proposals
    and masks are left to `CocoMetric`.

    Args:
        ious: An IoU by class name, or one for all. Classes that are not named use 0.5.
        split: The split to read where `ann_file` is a YOLO `data.yaml`.
    """

    def __init__(
        self, ann_file: str | None = None, *args: Any, ious: Ious = None, split: str = "val", **kwargs: Any
    ) -> None:
        super().__init__(None, *args, **kwargs)
        self._needs_parent = self.metrics != ["bbox"] or not set(self.metric_items or ()) <= set(_ITEMS)
        if ann_file and self._needs_parent:
            super().__init__(ann_file, *args, **kwargs)
        elif ann_file:
            self._coco_api = COCO()  # while this is None, `process` asks the samples for their boxes
        self.ann_file = ann_file
        self.ious = ious
        self.split = split
        self._file: Annotations | None = None

    def compute_metrics(self, results: list[tuple[Sample, Sample]]) -> dict[str, float]:
        samples = [sample for sample, _ in results]
        truth = self._truth_from_file(samples) if self.ann_file else self._truth_from_samples(samples)
        detections = {
            image.id: Detections(found["bboxes"], found["scores"], found["labels"])
            for image, (_, found) in zip(truth.images, results)
        }
        metrics = self._parent_metrics(results) if self._needs_parent else {}
        if self.outfile_prefix is not None:
            # A YOLO set's ids are positions, which change when it grows.
            named = [(image.id, detections[image.id], path_text(image.path)) for image in truth.images]
            items = named if is_yolo_file(self.ann_file or "") else list(detections.items())
            write_results(f"{self.outfile_prefix}.bbox.json", items, truth.category_ids)
            print_log(f"The results are in {self.outfile_prefix}.bbox.json", "current")
        if self.format_only:
            return {}

        truth = replace(truth, images=list({image.id: image for image in truth.images}.values()))
        ious = class_ious(self.ious, truth.classes)
        matcher = Matcher(truth, detections, min(COCO_IOUS[0], *ious, *np.ravel(self.iou_thrs)))
        scores = summarise(matcher, ious)
        print_log("\n" + score_table(scores), "current")
        for item in self.metric_items or _ITEMS:
            if item in _ITEMS:
                metrics[f"bbox_{item}"] = self._coco_item(item, matcher, scores)
        metrics["mAP"] = scores.mAP
        for name, own in scores.classes.items():
            metrics[f"{name}_AP"] = own.mAP
            if self.classwise:
                metrics[f"{name}_precision"] = own.AP
        return metrics

    def _coco_item(self, item: str, matcher: Matcher, scores: Scores) -> float:
        """One of COCO's summary figures, which is -1 where it has no true box."""
        ious = {"mAP_50": [0.5], "mAP_75": [0.75]}.get(item, np.ravel(self.iou_thrs))
        if item == "mAP" and np.array_equal(ious, COCO_IOUS):
            return scores.AP
        aps = np.array([class_aps(matcher.match(iou, _AREAS.get(item, ANY_AREA))) for iou in ious])
        return -1.0 if np.isnan(aps).all() else float(np.nanmean(aps))

    def _parent_metrics(self, results: list[tuple[Sample, Sample]]) -> dict[str, float]:
        metrics = super().compute_metrics(results)
        if not self.ann_file:  # the parent would keep this pass's boxes, and stop collecting them
            self._coco_api = self.img_ids = None
        return metrics

    def _truth_from_file(self, samples: Sequence[Sample]) -> Annotations:
        if self._file is None:
            with get_local_path(self.ann_file, backend_args=self.backend_args) as path:
                self._file = read_annotations(path, classes=self.dataset_meta["classes"], split=self.split)
        images = {normal_id(image.id): image for image in self._file.images}
        ids = [normal_id(sample["img_id"]) for sample in samples]
        if unknown := [id_ for id_ in ids if id_ not in images]:
            raise MmsslError(
                f"The evaluator's ann_file {self.ann_file} has no image {listing(unknown, 5)}. Give it the same "
                "file as the data loader, or set it to None."
            )
        return replace(self._file, images=[images[id_] for id_ in ids])

    def _truth_from_samples(self, samples: Sequence[Sample]) -> Annotations:
        """Category ids are the data set's `category_ids` where it has them, and otherwise count from 0."""
        ids = UniqueIds()
        images = [
            LabeledImage(
                id=ids.take(spelt_id(sample["img_id"])),
                path="",
                file_name="",
                width=sample["width"],
                height=sample["height"],
                boxes=np.array([box["bbox"] for box in sample["anns"]], np.float64).reshape(-1, 4),
                labels=np.array([box["bbox_label"] for box in sample["anns"]], np.int64),
                ignore=np.array([box.get("ignore_flag", 0) for box in sample["anns"]], bool),
            )
            for sample in samples
        ]
        classes = tuple(self.dataset_meta["classes"])
        return Annotations(classes, tuple(self.dataset_meta.get("category_ids") or range(len(classes))), images)
