"""A dense detector's input and its candidate boxes, for a whole batch. No tensor's shape depends on the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models import SingleStageDetector
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmyolo.models.dense_heads import YOLOv5Head
from torch import Tensor, nn

Maps = Sequence[Sequence[Tensor]]  # per level: class logits, shapes, and perhaps objectness or centredness


class Candidates(NamedTuple):
    """Per image and in no order, `boxes` (n, 4) in the input's pixels, `scores` (n,) and `labels` (n,).

    The score floor applies to `scores`, which are multiplied by any `factors` after that.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    factors: Tensor | None = None


def normalised(batch: Tensor, preprocessor: nn.Module, bgr: bool = True) -> Tensor:
    """What an MMEngine data preprocessor makes of these pixels, before it pads them."""
    batch = (batch.flip(1) if preprocessor._channel_conversion == bgr else batch).float()
    return (batch - preprocessor.mean) / preprocessor.std if preprocessor._enable_normalize else batch


def _inherits(instance: object, base: type, *methods: str) -> bool:
    return all(getattr(type(instance), name, None) is getattr(base, name) for name in methods)


def has_plain_nms(settings: Any) -> bool:
    nms, known = settings.get("nms") or {}, {"type", "iou_threshold", "class_agnostic", "_scope_"}
    return nms.get("type", "nms") == "nms" and "iou_threshold" in nms and set(nms) <= known


def is_dense(model: nn.Module) -> bool:
    """Whether it predicts with the common code of MMYOLO's heads or of MMDetection's, which `Decoder` stands for."""
    head = getattr(model, "bbox_head", None)
    if not _inherits(model, SingleStageDetector, "test_step", "predict") or head is None:
        return False
    of_mmdet = _inherits(head, BaseDenseHead, "predict_by_feat", "_predict_by_feat_single")
    return (
        _inherits(head, BaseDenseHead, "predict", "_bbox_post_process")
        and (_inherits(head, YOLOv5Head, "predict_by_feat") or (of_mmdet and getattr(head, "use_sigmoid_cls", False)))
        and has_plain_nms(head.test_cfg)
    )


class Decoder:
    """MMYOLO's heads limit an image's candidates, and MMDetection's limit each level's."""

    def __init__(self, head: nn.Module) -> None:
        self.head, self.of_mmyolo = head, isinstance(head, YOLOv5Head)

    def priors(self, maps: Maps) -> list[Tensor]:
        """Per level, each anchor or point with its stride in a last column. They depend on the maps' sizes alone."""
        generator = self.head.prior_generator
        levels = generator.grid_priors([level.shape[2:] for level in maps[0]], device=maps[0][0].device)
        return [nn.functional.pad(own, (0, 1), value=float(x)) for own, (x, _) in zip(levels, generator.strides)]

    def candidates(self, maps: Maps, priors: list[Tensor], most: Callable[[Tensor, int], Any]) -> Candidates:
        """`most(scores, limit)` is the lesser of the limit and the number of each image's scores."""
        head, widths = self.head, (self.head.num_classes, 4, 1)
        flat = [
            [level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, width) for level in levels]
            for levels, width in zip(maps, widths)
        ]
        if self.of_mmyolo:
            flat, priors = [[torch.cat(levels, 1)] for levels in flat], [torch.cat(priors)]
        parts = zip(*(self._best(most, *level) for level in zip(priors, *flat)))
        chosen, shapes, scores, labels, *factors = (torch.cat(part, 1) for part in parts)
        chosen, shapes = chosen.flatten(0, 1), shapes.flatten(0, 1)
        if self.of_mmyolo:
            boxes = head.bbox_coder.decode(chosen[None, :, :-1], shapes[None], chosen[:, -1])
        else:
            boxes = head.bbox_coder.decode(chosen[:, :-1], shapes)
        return Candidates(boxes.reshape(scores.shape[0], -1, 4), scores, labels, *factors)

    def _best(
        self, most: Callable[[Tensor, int], Any], priors: Tensor, logits: Tensor, shapes: Tensor, *factors: Tensor
    ) -> tuple[Tensor, ...]:
        settings, count, scores = self.head.test_cfg, self.head.num_classes, logits.sigmoid()
        if self.of_mmyolo and factors:
            scores, factors = scores * factors[0].sigmoid(), ()
        single = self.of_mmyolo and not settings.get("multi_label", True)
        scores, labels = scores.max(2) if single else (scores.flatten(1), None)
        limit = settings.get("nms_pre", 100_000 if self.of_mmyolo else -1)
        scores, places = scores.topk(most(scores, limit if limit > 0 else 2**31), dim=1, sorted=False)
        rows = places if single else torch.div(places, count, rounding_mode="trunc")
        labels = labels.gather(1, rows) if labels is not None else places - rows * count
        shapes = shapes.gather(1, rows[..., None].expand(-1, -1, 4))
        return priors[rows], shapes, scores, labels, *(own[..., 0].gather(1, rows).sigmoid() for own in factors)
