"""YOLOv5's loss with shapes that depend only on the number of boxes, so that the host never waits for the device.

MMYOLO picks the matching pairs of box, anchor and cell level by level. Here all pairs are scored at once, and those
that do not match get no weight.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dist import get_world_size
from torch import Tensor, nn


def has_yolov5_loss(head: Any) -> bool:
    """Whether `yolov5_loss` is meant for this head and its settings."""
    if not any(kind.__name__ == "YOLOv5Head" for kind in type(head).__mro__):
        return False
    losses = head.loss_bbox, head.loss_obj, head.loss_cls
    return (
        type(head).loss_by_feat.__qualname__ == "YOLOv5Head.loss_by_feat"
        and head.ignore_iof_thr == -1
        and [type(loss).__name__ for loss in losses] == ["IoULoss", "CrossEntropyLoss", "CrossEntropyLoss"]
        and all(loss.reduction == "mean" for loss in losses)
        and head.loss_cls.use_sigmoid
    )


def yolov5_loss(
    head: nn.Module,
    cls_scores: Sequence[Tensor],
    bbox_preds: Sequence[Tensor],
    objectnesses: Sequence[Tensor],
    batch_gt_instances: Any,
    batch_img_metas: Sequence[dict],
    batch_gt_instances_ignore: Any = None,
) -> dict[str, Tensor]:
    """What `YOLOv5Head.loss_by_feat` gives. Pairs have the shape (levels, 5 cells, anchors, boxes)."""
    rows = head._convert_gt_to_norm_format(batch_gt_instances, batch_img_metas)
    grids = torch.stack([rows.new_full((), side) for maps in objectnesses for side in maps.shape[:1:-1]])
    anchors = head.priors_base_sizes[:, None, :, None]
    matched, cells, targets = _assign(head, rows[..., 2:6], grids.view(-1, 1, 1, 1, 2), anchors)
    image, label, anchor = (rows[..., column].long() for column in (0, 1, 6))
    share = matched / matched.sum((1, 2, 3), keepdim=True).clamp(min=1)  # each level takes the mean of its pairs

    def at_cells(levels: Sequence[Tensor]) -> Tensor:
        split = (maps.unflatten(1, (head.num_base_priors, -1)) for maps in levels)
        return torch.stack([maps[image, anchor, :, at[..., 1], at[..., 0]] for maps, at in zip(split, cells)])

    boxes = head._decode_bbox_to_xywh(at_cells(bbox_preds).flatten(0, 3), anchors.expand_as(cells).flatten(0, 3))
    box_losses, ious = head.loss_bbox(boxes, targets.flatten(0, 3), reduction_override="none")

    if head.num_classes > 1:
        wanted = label[..., None] == torch.arange(head.num_classes, device=rows.device)
        scores = at_cells(cls_scores)
        class_losses = head.loss_cls(scores, wanted.to(scores).expand_as(scores), reduction_override="none")
        loss_cls = (class_losses.mean(-1) * share).sum()
    else:
        loss_cls = sum(maps.sum() for maps in cls_scores) * 0

    slot, loss_obj = image * head.num_base_priors + anchor, 0
    for maps, at, used, iou, weight in zip(
        objectnesses, cells, matched, ious.detach().clamp(min=0).view_as(matched), head.obj_level_weights
    ):
        places = (slot * maps.shape[2] + at[..., 1]) * maps.shape[3] + at[..., 0]
        loss_obj = loss_obj + head.loss_obj(maps, _last_written(maps, places, iou, used)) * weight

    losses = dict(loss_cls=loss_cls, loss_obj=loss_obj, loss_bbox=(box_losses * share.flatten()).sum())
    return {name: loss.reshape(1) * (len(objectnesses[0]) * get_world_size()) for name, loss in losses.items()}


def _assign(head: nn.Module, boxes: Tensor, grids: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether each pair matches, its cell's (x, y), and its box as `cxcywh` in cells from that cell's corner."""
    centres, sizes, near = boxes[..., :2] * grids, boxes[..., 2:] * grids, head.near_neighbor_thr
    ratios = sizes / anchors
    fits = torch.maximum(ratios, 1 / ratios).amax(-1) < head.prior_match_thr
    from_edges = torch.cat([centres, grids - centres], -1)
    neighbours = ((from_edges % 1 < near) & (from_edges > 1))[:, 0].movedim(-1, 1)  # left, up, right, down
    matched = torch.cat([fits, fits & neighbours], 1)
    cells = torch.minimum((centres - head.grid_offset[:, None] * near).clamp(min=0), grids - 1).long()
    targets = torch.cat([centres - cells, sizes.expand_as(cells)], -1)
    return matched, cells, torch.where(matched[..., None], targets, 1)  # an empty box could make a gradient NaN


def _last_written(like: Tensor, places: Tensor, values: Tensor, used: Tensor) -> Tensor:
    """A map of zeros with the used values at their flat places. Of several at one place, the last stays."""
    turns = torch.arange(1, used.numel() + 1, device=used.device) * used.flatten()
    last = turns.new_zeros(like.numel()).scatter_reduce_(0, places.flatten(), turns, "amax")
    return nn.functional.pad(values.flatten(), (1, 0))[last].view(like.shape).to(like)
