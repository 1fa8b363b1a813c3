"""The stock way to run a detector, and how far its boxes agree with ours."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from mmdet.apis import init_detector
from mmdet.structures.bbox import bbox_overlaps
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.device import get_device
from torch import nn

from mmssl.io.records import Detections
from mmssl.mmconfig.loading import copy_config
from mmssl.mmconfig.model import lift_caps
from mmssl.teachers.base import Limits


def stock_detector(cfg: Config, weights: Path, limits: Limits) -> nn.Module:
    """With the score floor and the caps that our teacher has under these limits."""
    cfg = copy_config(cfg)
    lift_caps(cfg.model, **limits._asdict())
    return init_detector(cfg, str(weights), palette="random", device=get_device())


def view_pipelines(sizes: Sequence[int], divisor: int) -> list[Compose]:
    """Padded no more than ours."""
    load, pack = dict(type="LoadImageFromFile"), dict(type="mmdet.PackDetInputs")
    pad = dict(type="mmdet.Pad", size_divisor=divisor, pad_val=dict(img=114))
    return [Compose([load, dict(type="mmdet.Resize", scale=(s, s), keep_ratio=True), pad, pack]) for s in sizes]


def share_missed(ours: Sequence[Detections], peers: Sequence[Detections], best: int = 5) -> float:
    """Of the peer's best boxes in each image, those that we lack at an IoU of 0.7. NaN if it has none."""
    missed = []
    for own, peer in zip(ours, peers, strict=True):
        peer = peer[:best]
        overlaps = bbox_overlaps(torch.tensor(peer.boxes).float(), torch.tensor(own.boxes).float()).numpy()
        missed += (~((overlaps > 0.7) & (peer.labels[:, None] == own.labels)).any(1)).tolist()
    return sum(missed) / len(missed) if missed else float("nan")
