"""Training with boxes that are neither positive nor background, in heads that we do not own.

Such boxes arrive with the label `class + number of classes` and are taken out before the loss.
A dense head's outputs inside them are detached, so that they get no gradient. A head that assigns
proposals gets them as ignored instances.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mmdet.models.dense_heads import DETRHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmssl.compat.preprocessing import is_yolov5_preprocessor


def _dense_heads(detector: nn.Module) -> list[nn.Module]:
    return [m for m in detector.modules() if isinstance(m, BaseDenseHead) and not isinstance(m, DETRHead)]


def _proposal_assigners(detector: nn.Module) -> list[Any]:
    found = getattr(getattr(detector, "roi_head", None), "bbox_assigner", None)
    return [one for one in (found if isinstance(found, list) else [found]) if hasattr(one, "ignore_iof_thr")]


def describe_support(detector: nn.Module) -> str:
    """What happens to uncertain boxes in this detector."""
    parts = [f"{type(head).__name__} gets no gradient inside them" for head in _dense_heads(detector)]
    if _proposal_assigners(detector):
        parts.append(f"{type(detector.roi_head).__name__} ignores proposals that lie mostly inside them")
    elif hasattr(detector, "roi_head") or not parts:
        parts.append(f"{type(getattr(detector, 'roi_head', detector)).__name__} treats them as background")
    return "; ".join(parts)


@contextmanager
def sparing_uncertain_boxes(detector: nn.Module, num_classes: int) -> Iterator[None]:
    """While this lasts, `detector.loss` understands marked labels."""
    stock_loss, heads, preprocessor = detector.loss, _dense_heads(detector), detector.data_preprocessor
    on_host: list[np.ndarray] = []  # the batch's labels as the loader gave them, where reading them costs no wait

    def note_labels(module: nn.Module, inputs: tuple) -> None:
        samples = inputs[0].get("data_samples")
        on_host[:] = [_labels(samples).numpy()] if isinstance(samples, dict) and _labels(samples).is_cpu else []

    def loss(images: Tensor, samples: Any) -> Any:
        marked = (on_host[0] if on_host else _labels(samples).cpu().numpy()) >= num_classes
        if not marked.any():
            return stock_loss(images, samples)
        samples, certain, uncertain = _take_out(samples, marked)
        masks: dict[tuple[int, int], Tensor | None] = {}

        def spare(output: Tensor) -> Tensor:
            grid = output.shape[-2], output.shape[-1]
            if grid not in masks:
                masks[grid] = _cell_mask(uncertain, certain, images.shape, grid)
            return output if masks[grid] is None else torch.where(masks[grid], output.detach(), output)

        def on_outputs(head: nn.Module, inputs: Any, outputs: Any) -> Any:
            return apply_to(outputs, lambda x: torch.is_tensor(x) and x.dim() == 4 and len(x) == len(images), spare)

        with ExitStack() as hooks:
            for head in heads:
                hooks.enter_context(head.register_forward_hook(on_outputs))
            return stock_loss(images, samples)

    with ExitStack() as patches:
        patches.enter_context(patch.object(detector, "loss", loss))
        if is_yolov5_preprocessor(preprocessor) and not preprocessor.batch_augments:  # it leaves the rows as they are
            patches.enter_context(preprocessor.register_forward_pre_hook(note_labels))
        for assigner in _proposal_assigners(detector):
            if assigner.ignore_iof_thr <= 0:
                patches.enter_context(patch.object(assigner, "ignore_iof_thr", 0.5))
        yield


def _labels(samples: Any) -> Tensor:
    if isinstance(samples, dict):  # from MMYOLO's fast collate function
        return samples["bboxes_labels"][:, 1]
    return torch.cat([sample.gt_instances.labels for sample in samples])


def _split(rows: Tensor, marked: np.ndarray) -> list[Tensor]:
    """The other rows and the marked ones. Unlike a boolean index, this does not wait for the device."""
    order = torch.from_numpy(np.argsort(marked, kind="stable")).to(rows.device, non_blocking=True)
    return list(rows[order].tensor_split([len(marked) - int(marked.sum())]))


def _take_out(samples: Any, marked: np.ndarray) -> tuple[Any, Tensor, Tensor]:
    """The batch without its marked boxes, then the certain and the marked boxes as rows of image, label and `xyxy`."""
    if isinstance(samples, dict):
        certain, uncertain = _split(samples["bboxes_labels"], marked)
        return {**samples, "bboxes_labels": certain.clone()}, certain, uncertain  # a head may overwrite its rows
    parts, ends = [], np.cumsum([len(sample.gt_instances) for sample in samples])
    for index, (sample, own) in enumerate(zip(samples, np.split(marked, ends))):
        instances = sample.gt_instances
        boxes = get_box_tensor(instances.bboxes)
        parts.append(torch.column_stack([torch.full_like(boxes[:, 0], index), instances.labels.to(boxes), boxes]))
        if own.any():
            kept, ignored = _split(torch.arange(len(own), device=boxes.device), own)
            sample.gt_instances = instances[kept]
            # An assigner would also drop the proposals of a certain box that lies inside an ignored one.
            ignored = boxes[ignored][~_covers_any(boxes[ignored], boxes[kept])]
            sample.ignored_instances = InstanceData(bboxes=ignored, labels=instances.labels.new_zeros(len(ignored)))
    certain, uncertain = _split(torch.cat(parts), marked)
    return samples, certain, uncertain


def _covers_any(boxes: Tensor, others: Tensor) -> Tensor:
    overlap = torch.minimum(boxes[:, None, 2:], others[:, 2:]) - torch.maximum(boxes[:, None, :2], others[:, :2])
    return (overlap.clamp(min=0).prod(2) > 0.5 * (others[:, 2:] - others[:, :2]).prod(1)).any(1)


def _cell_mask(uncertain: Tensor, certain: Tensor, shape: torch.Size, grid: tuple[int, int]) -> Tensor | None:
    """(images, 1, rows, columns): the cells that touch an uncertain box and no certain one.

    None if `grid` is no feature map of these images.
    """
    stride = 2 ** round(math.log2(max(shape[2:]) / max(grid)))
    if any(abs(side / stride - cells) >= 1 for side, cells in zip(shape[2:], grid)):
        if max(grid) > 1 and abs(shape[2] / grid[0] - shape[3] / grid[1]) > 1:
            return None
        stride = shape[3] / grid[1]

    def touched(rows: Tensor) -> Tensor:
        spans = []
        for axis, cells in ((1, grid[0]), (0, grid[1])):
            centres = (torch.arange(cells, device=rows.device) + 0.5) * stride
            low, high = rows[:, 2 + axis, None], rows[:, 4 + axis, None]
            # Even a tiny box claims the neighbours of its centre's cell, as YOLOv5's assigner does.
            reach = ((high - low + stride) / 2).clamp(min=stride)
            spans.append(((centres - (low + high) / 2).abs() < reach).float())
        owner = (rows[:, 0] == torch.arange(shape[0], device=rows.device)[:, None]).float()
        return (owner[:, None] * spans[0].T) @ spans[1] > 0

    return (touched(uncertain) & ~touched(certain))[:, None]
