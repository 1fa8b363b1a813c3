"""Labelling a pool with five teachers at five sizes: `mmssl label`'s code beside `inference_detector` and WBF."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ensemble_boxes import weighted_boxes_fusion
from mmdet.apis import inference_detector
from mmengine.config import Config

from benchmarks.peers import stock_detector, view_pipelines
from benchmarks.timing import Row, agree_within, side_by_side
from benchmarks.workloads import fitting_clock
from mmssl.evaluation.scoring import score
from mmssl.io.annotations import write_coco
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Detections
from mmssl.labeling.labeler import Labeler, LabelingData
from mmssl.labeling.options import SCORE_FLOOR, LabelingOptions
from mmssl.labeling.pool_pass import LabelingResult
from mmssl.mmconfig.datasets import named_classes
from mmssl.teachers.base import Limits, TeacherSpec
from mmssl.teachers.opening import first_frame

SIZES, WEIGHTS = (320, 384, 448, 512, 576), (1, 2, 3, 2, 1)
BOX_THRESHOLD, KEPT_SHARE = 0.2, 0.075
LIMITS = Limits(300, SCORE_FLOOR)  # of both sides
TIMED_IMAGES, QUICK_IMAGES = 160, 16  # ten chunks, and one


def our_labels(cfg: Config, teachers: Sequence[Path], images: list[str], share: float, screen: bool) -> LabelingResult:
    selection = dict(box_thresholds=BOX_THRESHOLD, uncertain_thresholds=False, image_share=share)
    options = LabelingOptions.of(dict(sizes=SIZES, size_weights=WEIGHTS, flip=False, filter=selection, screen=screen))
    classes = named_classes(cfg)
    with tempfile.TemporaryDirectory() as scratch:
        pool = PoolIndex.build(iter_pool(images), Path(scratch)).keyed()
        labeler = Labeler(options, LabelingData(pool, classes, tuple(range(1, len(classes) + 1))))
        votes = labeler.open([TeacherSpec(cfg, path, classes) for path in teachers], first_frame(images), LIMITS)
        labels = labeler.label(votes, Path(scratch))
        write_coco(Path(scratch, "pseudo_labels.json"), labels.pseudo)
    return labels


def stock_labels(cfg: Config, teachers: Sequence[Path], images: list[str]) -> dict[str, Detections]:
    """The script that users write today, with the same limits, fusion and tight padding as ours."""
    models, pipelines = [stock_detector(cfg, path, LIMITS) for path in teachers], view_pipelines(SIZES, 32)
    labels = {}
    for path in images:
        per_teacher = []
        for model in models:
            results = [inference_detector(model, path, pipeline) for pipeline in pipelines]
            extent = np.tile(results[0].ori_shape[::-1], 2)
            found = [result.pred_instances.numpy() for result in results]
            views = [((one.bboxes / extent).clip(0, 1), one.scores, one.labels) for one in found]
            per_teacher.append(weighted_boxes_fusion(*zip(*views), weights=WEIGHTS))
        boxes, scores, classes = weighted_boxes_fusion(*zip(*per_teacher))
        labels[path] = Detections(boxes * extent, scores, classes.astype(int))
    with tempfile.TemporaryFile("w") as file:
        json.dump([found[found.scores >= BOX_THRESHOLD].boxes.tolist() for found in labels.values()], file)
    return labels


def rows(cfg: Config, teachers: Sequence[Path], pool: list[str], exhaustive: bool, quick: bool = False) -> list[Row]:
    """Times are per image, and include loading the teachers. `quick` takes few images, and leaves screening out."""
    peer_name, count = "`inference_detector` per view, then ensemble-boxes", QUICK_IMAGES if quick else TIMED_IMAGES
    some, clock = pool[:: max(1, len(pool) // count)][:count], fitting_clock()
    our_labels(cfg, teachers[:1], some[:1], 1.0, False)  # compile
    ours, peer = side_by_side(
        lambda: our_labels(cfg, teachers, some, 1.0, False), lambda: stock_labels(cfg, teachers, some), 1, clock
    )
    found = {image.id: peer.result[image.path] for image in ours.result.pseudo.images}
    agreement = agree_within(1 - score(ours.result.pseudo, found).AP50, 0.1, "labels (1 - AP50)")
    job, peer_s = f"Label an image with {len(teachers)} teachers at 5 sizes", peer.seconds / len(some)
    every_view = Row(job, peer_name, ours.seconds / len(some), peer_s, f"{agreement}; {len(some)} images")
    if quick:
        return [every_view]

    start = clock()
    screened = our_labels(cfg, teachers, pool, KEPT_SHARE, True)
    seconds, record = clock() - start, screened.stats
    passes = record.passes / (len(pool) * record.views)
    facts = f"{passes:.1%} of the passes, estimated recall {record.screening.estimated_recall:.1%}"
    if exhaustive:
        wanted, kept = (
            {image.id: image.boxes.tolist() for image in labels.pseudo.images}
            for labels in (our_labels(cfg, teachers, pool, KEPT_SHARE, False), screened)
        )
        assert all(kept[image] == wanted[image] for image in kept.keys() & wanted.keys())
        facts += f", true recall {len(kept.keys() & wanted.keys()) / len(wanted):.1%} with equal labels"
    return [
        every_view,
        Row(f"The same with screening, keeping 7.5% of {len(pool):,}", "the same", seconds / len(pool), peer_s, facts),
    ]
