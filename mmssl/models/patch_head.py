"""The light head that `FoundationDetector` trains on frozen patch features.

It is anchor-free, with the task-aligned assignment of TOOD (Feng et al., ICCV 2021) and the quality focal loss of GFL
(Li et al., NeurIPS 2020). MMDetection's heads of this kind assign image by image, which here would cost more than the
network.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

import torch
from mmdet.models.losses.iou_loss import giou_loss
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from mmssl.models.tuning import half_type

CELLS_PER_BOX, SCORE_POWER, IOU_POWER, BOX_WEIGHT = 20, 0.5, 3, 2


def in_half(values: Tensor) -> torch.autocast | nullcontext:
    dtype = half_type(values.device.type)
    return torch.autocast(values.device.type, dtype) if dtype else nullcontext()


class Cells(NamedTuple):
    """`logits` (images, cells, classes), `boxes` (images, cells, 4) as `xyxy`, and `centres` (cells, 2)."""

    logits: Tensor
    boxes: Tensor
    centres: Tensor


class PatchHead(nn.Module):
    """Narrows patch features, gives them some context, and predicts for each quarter of a patch."""

    def __init__(self, in_channels: int, patch: int, num_classes: int, channels: int, dropout: float) -> None:
        super().__init__()

        def block(inputs: int, size: int, dilation: int = 1) -> nn.Module:
            convolution = nn.Conv2d(inputs, channels, size, 1, dilation * (size // 2), dilation, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.SiLU())

        self.stride = patch / 2
        self.narrow = nn.Sequential(nn.Dropout2d(dropout), block(in_channels, 1))
        self.context = nn.ModuleList([block(channels, 3, dilation) for dilation in (1, 2, 4)])
        self.enlarge = nn.Sequential(nn.Conv2d(channels, 2 * channels, 1), nn.PixelShuffle(2), nn.SiLU())
        self.out = nn.Conv2d(channels // 2, num_classes + 4, 3, padding=1)
        nn.init.normal_(self.out.weight, std=0.01)
        self.out.bias = nn.Parameter(torch.tensor([-4.6] * num_classes + [1.0] * 4))  # scores begin at 0.01

    def forward(self, features: Tensor) -> Cells:
        with in_half(features):
            features = self.narrow(features.to(half_type(features.device.type) or torch.float32))
            for block in self.context:
                features = features + block(features)
            maps = self.out(self.enlarge(features)).float()
        rows, columns = (torch.arange(count, device=maps.device) + 0.5 for count in maps.shape[2:])
        centres = torch.cartesian_prod(rows, columns).flip(1) * self.stride
        values = maps.flatten(2).transpose(1, 2)
        reach = values[..., -4:].clamp(max=6).exp() * self.stride
        return Cells(values[..., :-4], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 2), centres)

    def loss(self, features: Tensor, boxes: Tensor, labels: Tensor, ignored: Tensor) -> dict[str, Tensor]:
        """`boxes` and `ignored` are (images, n, 4). Padding has the label -1, and ignores nothing."""
        cells = self(features)
        quality, owners = self._assign(cells, boxes, labels)
        own_labels = labels.gather(1, owners).clamp(min=0)
        targets = torch.zeros_like(cells.logits).scatter(2, own_labels[..., None], quality[..., None])
        scoring = binary_cross_entropy_with_logits(cells.logits, targets, reduction="none")
        scoring = (scoring * (cells.logits.sigmoid() - targets) ** 2).sum(2)
        right, total = quality > 0, quality.sum().clamp(min=1)
        spared = _inside(cells.centres, ignored, 0).any(1) & ~right
        own_boxes = boxes.gather(1, owners[..., None].expand(-1, -1, 4))
        placing = giou_loss(cells.boxes[right], own_boxes[right], quality[right], reduction="sum")
        return dict(loss_cls=(scoring * ~spared).sum() / total, loss_bbox=BOX_WEIGHT * placing / total)

    @torch.no_grad()
    def _assign(self, cells: Cells, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Per cell, the score that it should give and the box that it stands for."""
        inside = _inside(cells.centres, boxes, 0.51 * self.stride) & (labels >= 0)[..., None]  # tiny ones get a cell
        ious = bbox_overlaps(boxes, cells.boxes)
        scores = cells.logits.sigmoid().transpose(1, 2).gather(1, labels.clamp(min=0)[..., None].expand_as(ious))
        fit = (scores**SCORE_POWER * ious**IOU_POWER + 1e-20) * inside
        chosen = torch.zeros_like(inside).scatter(2, fit.topk(min(CELLS_PER_BOX, fit.shape[2]))[1], True) & inside
        owners = (ious * chosen).max(1)[1]
        chosen &= owners[:, None] == torch.arange(boxes.shape[1], device=boxes.device)[:, None]
        fit = fit * chosen
        return (fit / (fit.amax(2, True) + 1e-30) * (ious * chosen).amax(2, True)).amax(1), owners


def _inside(points: Tensor, boxes: Tensor, least_reach: float) -> Tensor:
    """(images, boxes, points)"""
    low, high = boxes[:, :, None, :2], boxes[:, :, None, 2:]
    return ((points - (low + high) / 2).abs() < ((high - low) / 2).clamp(min=least_reach)).all(3)
