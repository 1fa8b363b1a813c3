"""Labelling 1080p images at five sizes on a GPU, with Scaled-YOLOv4 P7 and with YOLOv8-s.

Both sides have the same weights, score floor, caps, padding and fusion. The weights are trained for a moment on the
generated scenes, since untrained ones give either no boxes or as many as the cap allows.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from mmdet.apis import inference_detector
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import init_default_scope

from benchmarks.peers import share_missed, stock_detector, view_pipelines
from benchmarks.timing import Row, side_by_side
from benchmarks.workloads import wall_time, write_photos
from mmssl.compat.config_tree import dicts_in
from mmssl.io.annotations import read_annotations
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations, Detections
from mmssl.labeling.ensemble import ImagePredictions
from mmssl.labeling.labeler import Labeler, LabelingData
from mmssl.labeling.options import SCORE_FLOOR, LabelingOptions
from mmssl.mmconfig.loading import load_config
from mmssl.mmconfig.model import set_head_classes
from mmssl.models.loading import build_model
from mmssl.teachers.base import Limits, TeacherSpec
from mmssl.teachers.opening import first_frame
from mmssl.teachers.speedups import detections_of
from mmssl.training.optim import build_tuned_wrapper

LIMITS, WEIGHTS, CHUNKS = Limits(300, SCORE_FLOOR), (1, 2, 3, 2, 1), 10


class Workload(NamedTuple):
    """`sizes` are long sides, the middle one being that of training. `stride` is the network's largest."""

    name: str
    config: str
    sizes: tuple[int, ...]
    stride: int
    steps: int


WORKLOADS = dict(
    p7=Workload("P7", "mmssl::sslad/p7_self_training.py", (1280, 1408, 1536, 1664, 1792), 128, 400),
    yolov8=Workload(
        "YOLOv8-s", "mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py", (320, 448, 640, 896, 1280), 32, 1000
    ),
)


class Sides(NamedTuple):
    """Each labels all `count` images."""

    ours: Callable[[], list[Detections]]
    peer: Callable[[], list[Detections]]
    count: int
    speedups: str


def train_briefly(cfg: Config, scenes: Annotations, work: Workload, file: Path) -> None:
    zoom, inputs, boxes = work.sizes[2] / scenes.images[0].width, [], []
    for image in scenes.images:
        pixels = torch.from_numpy(cv2.resize(cv2.imread(image.path), None, fx=zoom, fy=zoom)).permute(2, 0, 1)
        below, right = (-side % work.stride for side in pixels.shape[1:])
        inputs.append(torch.nn.functional.pad(pixels, (0, right, 0, below), value=114))
        boxes.append(torch.tensor(np.column_stack([image.labels, image.boxes * zoom])).float())
    torch.manual_seed(0)
    model = build_model(cfg.model)
    model.init_weights()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = min(1, 20 / work.steps)  # so that its statistics keep up with so short a training
    wrapper = build_tuned_wrapper(optimizer=torch.optim.AdamW(model.to(get_device()).parameters(), 5e-4))
    for chosen in torch.randint(len(inputs), (work.steps, 2)).tolist():
        rows = torch.cat([torch.nn.functional.pad(boxes[i], (1, 0), value=place) for place, i in enumerate(chosen)])
        batch = dict(inputs=torch.stack([inputs[i] for i in chosen]), data_samples=dict(bboxes_labels=rows))
        model.train_step(batch, wrapper)
    torch.save(dict(state_dict=dict(model.state_dict()), meta=dict(dataset_meta=dict(classes=scenes.classes))), file)


@contextmanager
def sides(key: str, shrunk: bool = False) -> Iterator[Sides]:
    """Both are warm. `shrunk` makes the model, the images and the batches so small that a CPU can try the code."""
    work, batch_size, size_wh = WORKLOADS[key], 8, (1920, 1080)
    cfg = load_config(work.config)
    if shrunk:
        work, batch_size, size_wh = work._replace(sizes=(96, 112, 128, 144, 160), steps=8), 1, (192, 108)
        for part in dicts_in(cfg.model):
            part.update({name: 0.125 for name in ("widen_factor", "deepen_factor") if name in part})
    init_default_scope("mmyolo")
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_photos(Path(scratch), 2 * batch_size * (2 if shrunk else CHUNKS), size_wh)
        scenes, weights = read_annotations(folder / "boxes.json", folder / "images"), folder / "weights.pth"
        set_head_classes(cfg, len(scenes.classes))
        train_briefly(cfg, scenes, work, weights)
        images = list(iter_pool(folder / "images"))
        options = LabelingOptions.of(dict(sizes=work.sizes, size_weights=WEIGHTS, flip=False, batch_size=batch_size))
        labeler = Labeler(options, LabelingData(PoolIndex.build(images, folder), scenes.classes, scenes.category_ids))
        votes = labeler.open([TeacherSpec(cfg, weights, scenes.classes)], first_frame([images[0].path]), LIMITS)
        ensemble, model = labeler.ensemble(votes, folder, SCORE_FLOOR), stock_detector(cfg, weights, LIMITS)
        pipelines = view_pipelines(work.sizes, work.stride)

        def ours(count: int | None = None) -> list[Detections]:
            return [image.fused for image in ensemble.run(map(ImagePredictions, images[:count]), len(pipelines))]

        def peer(count: int | None = None) -> list[Detections]:
            views = ([detections_of(inference_detector(model, i.path, p)) for p in pipelines] for i in images[:count])
            fused = (ensemble.fusion(found, WEIGHTS) for found in views)
            return [found[found.scores >= SCORE_FLOOR][: ensemble.max_boxes] for found in fused]

        ours(2 * batch_size), peer(2)
        yield Sides(ours, peer, len(images), votes[0][0].describe())


def labeling_row(key: str, shrunk: bool = False) -> Row:
    with sides(key, shrunk) as (our_labels, peer_labels, count, speedups):
        ours, peer = side_by_side(our_labels, peer_labels, 1 if shrunk else 2, wall_time)
    boxes = [f"{np.mean(list(map(len, side.result))):.0f}" for side in (ours, peer)]
    missed = share_missed(ours.result, peer.result)
    facts = f"{' against '.join(boxes)} boxes an image, {missed:.0%} of the peer's best missed; {speedups}"
    job = f"Label a 1080p image with {WORKLOADS[key].name} at 5 sizes" + ", shrunk" * shrunk
    return Row(job, "`inference_detector` per view, then our fusion", ours.seconds / count, peer.seconds / count, facts)


def rows() -> list[Row]:
    if not torch.cuda.is_available():
        print("There is no GPU, so P7 and YOLOv8-s are left out.")
        return []
    return list(map(labeling_row, WORKLOADS))
