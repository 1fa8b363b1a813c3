"""A strongly augmented sample: `FastMosaic` beside MMYOLO's Mosaic, RandomAffine, MixUp, HSV and flip."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.registry import DATASETS, init_default_scope

from benchmarks.timing import Row, agree_within, side_by_side, table
from benchmarks.workloads import seeded, write_photos
from mmssl.demo.scenes import CLASSES

PACK = dict(type="mmdet.PackDetInputs", meta_keys=())


def stock_pipeline(side: int, mixup_prob: float = 0.2) -> list[dict]:
    load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]
    mosaic = [
        dict(type="Mosaic", img_scale=(side, side), pre_transform=load),
        dict(type="YOLOv5RandomAffine", max_rotate_degree=0, max_shear_degree=0, border=(-side // 2, -side // 2)),
    ]
    mixup = dict(type="YOLOv5MixUp", prob=mixup_prob, alpha=8, beta=8, pre_transform=[*load, *mosaic])
    return [*load, *mosaic, mixup, dict(type="YOLOv5HSVRandomAug"), dict(type="mmdet.RandomFlip", prob=0.5), PACK]


def our_pipeline(side: int, mixup_prob: float = 0.2, **settings: float) -> list[dict]:
    return [dict(type="mmssl.FastMosaic", img_scale=(side, side), mixup_prob=mixup_prob, **settings), PACK]


def compare(photos: Path, job: str, side: int, samples: int, **settings: float) -> Row:
    def sampler(pipeline: list[dict]):
        files = dict(data_root=str(photos), ann_file="boxes.json", data_prefix=dict(img="images"))
        dataset = DATASETS.build(
            dict(type="YOLOv5CocoDataset", metainfo=dict(classes=CLASSES), pipeline=pipeline, **files)
        )
        return seeded(lambda: [len(dataset[i % len(dataset)]["data_samples"].gt_instances) for i in range(samples)])

    ours, peer = side_by_side(sampler(our_pipeline(side, **settings)), sampler(stock_pipeline(side)), rounds=2)
    gap = abs(np.mean(ours.result) / np.mean(peer.result) - 1)
    agreement = agree_within(gap, 0.25, "relative boxes a sample")
    return Row(job, "MMYOLO's transforms", ours.seconds / samples, peer.seconds / samples, agreement)


def rows() -> list[Row]:
    init_default_scope("mmyolo")
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as afterwards:
        afterwards.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # as in a loader's worker
        large = write_photos(Path(scratch, "large"), 12, (1920, 1080))
        small = write_photos(Path(scratch, "small"), 60, (512, 288))
        return [
            compare(photos, f"A strong sample at {side} from {source} JPEGs, {how}", side, samples, cache_mb=cache)
            for photos, source, side, samples in (
                (large, "1080p", 1536, 80),
                (large, "1080p", 320, 80),
                (small, "512 px", 320, 400),
            )
            for how, cache in (("cached", 1024), ("no cache", 0))
        ]


if __name__ == "__main__":
    print(table(rows()))
