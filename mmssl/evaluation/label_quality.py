"""Judging pseudo-labels by a pool's withheld boxes."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from mmssl.evaluation.scoring import match
from mmssl.io.ids import normal_id
from mmssl.io.records import Annotations, Detections
from mmssl.io.run_records import LabelStats


def judge_labels(stats: LabelStats, pseudo: Annotations, truth: Annotations) -> None:
    """Fill in each class's `precision` and `recall` of the certain boxes at IoU 0.5, on the images that `truth` has.

    Images are matched by path, then by file name, then by id: a pool that is a folder has ids of its own.
    """
    by_path = {image.path: image for image in truth.images}
    by_name = {(os.path.basename(image.path), normal_id(image.id)): image for image in truth.images}
    by_file = {image.file_name: image for image in truth.images}
    images, detections = [], {}
    for image in pseudo.images:
        key = os.path.basename(image.path), normal_id(image.id)
        if twin := by_path.get(image.path) or by_file.get(image.file_name) or by_name.get(key):
            assert image.scores is not None
            images.append(twin)
            detections[twin.id] = Detections(image.boxes, image.scores, image.labels)[~image.ignore]
    matches = match(replace(truth, images=images), detections, 0.5)
    right = np.bincount(matches.labels[matches.hit], minlength=len(truth.classes))
    found = np.bincount(matches.labels[~matches.ignored], minlength=len(truth.classes))
    for name, hits, total, truths in zip(truth.classes, right.tolist(), found.tolist(), matches.truths.sum(0).tolist()):
        stats.classes[name].precision = hits / total if total else None
        stats.classes[name].recall = hits / truths if truths else None
