"""A dense detector from bytes to boxes, as one module that can be traced."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torchvision import ops

from mmssl.deploy.preprocessing import check_steps, network_input, shape_of
from mmssl.errors import MmsslError
from mmssl.models.dense import Decoder, has_plain_nms

_HEADS = ("CSPHead", "YOLOv5Head", "YOLOv8Head", "RTMDetHead", "RTMDetSepBNHead")


class _Suppress(torch.autograd.Function):
    """ONNX's NonMaxSuppression. Its rows end with the index of a kept box, the best first."""

    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor, most: Tensor, iou: Tensor, floor: Tensor) -> Tensor:
        kept = ops.nms(boxes[0], scores[0, 0], float(iou))
        return nn.functional.pad(kept[scores[0, 0, kept] > floor][: int(most), None], (2, 0))

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)


class DetectorGraph(nn.Module):
    """`steps` are the built test pipeline. A detector that this cannot stand for is refused."""

    def __init__(self, model: nn.Module, steps: list[Any]) -> None:
        super().__init__()
        head = getattr(model, "bbox_head", None)
        if type(head).__name__ not in _HEADS:
            raise MmsslError(
                f"This {type(model).__name__}{f' with a {type(head).__name__}' * (head is not None)} cannot be "
                "exported. mmssl exports Scaled-YOLOv4, YOLOR, YOLOv8, RTMDet and any detector with a YOLOv5Head. "
                "For others, use MMDeploy."
            )
        self.model, self.steps, self.settings = model, steps, model.bbox_head.test_cfg
        if not has_plain_nms(self.settings):
            raise MmsslError(f"Only plain NMS can be exported, but test_cfg.nms is {dict(self.settings.nms)}.")
        check_steps(steps)
        self.decoder = Decoder(model.bbox_head)
        self.floor = float(self.settings.get("score_thr", 0))

    def forward(self, image: Tensor, floor: Tensor) -> tuple[Tensor, ...]:
        """The boxes that score above `floor`, their scores and labels, and what the network was shown."""
        batch, canvas = network_input(image, self.steps, self.model.data_preprocessor)
        maps = self.model.bbox_head(self.model.extract_feat(batch))
        boxes, scores, labels = (own[0] for own in self.decoder.candidates(maps, self.decoder.priors(maps), _most)[:3])
        if not self.decoder.of_mmyolo:  # MMDetection's RTMDet clips before NMS, and knows of no padding in front
            boxes = _clipped(boxes, canvas.size)
        elif "pad_param" in self.steps[-1].meta_keys:
            boxes = boxes - _corners(canvas.offset)
        boxes = boxes / _corners(canvas.zoom)
        if (least := self.settings.get("min_bbox_size", -1)) >= 0:
            scores = torch.where(_shorter_side(boxes) > least, scores, -torch.ones_like(scores))
        kept = self._suppress(boxes, scores, labels, floor)
        boxes = _clipped(boxes, shape_of(image))
        kept = kept[_shorter_side(boxes)[kept] > 0]
        return boxes[kept], scores[kept], labels[kept], batch

    def _suppress(self, boxes: Tensor, scores: Tensor, labels: Tensor, floor: Tensor) -> Tensor:
        nms, corner = self.settings.nms, boxes[:, :2]
        boxes = torch.cat([corner, torch.maximum(corner, boxes[:, 2:])], 1)  # ONNX would turn an inverted box around
        if not nms.get("class_agnostic"):  # each class moves to a region of its own
            counted = torch.where((scores > floor)[:, None], boxes, torch.zeros_like(boxes))
            boxes = boxes + labels[:, None].float() * (counted.max() - counted.min() + 1)
        limits = torch.tensor([self.settings.max_per_img]), torch.tensor([float(nms.iou_threshold)]), floor
        return _Suppress.apply(boxes[None], scores[None, None], *limits)[:, 2]


def _most(scores: Tensor, limit: int) -> Tensor:
    return torch.minimum(shape_of(scores)[1:], torch.tensor([limit], dtype=torch.float64)).long()[0]


def _corners(pair: Tensor) -> Tensor:
    """A height and a width, as x, y, x, y."""
    return pair.float().index_select(0, torch.tensor([1, 0, 1, 0]))


def _clipped(boxes: Tensor, size: Tensor) -> Tensor:
    return torch.minimum(boxes.clamp(min=0), _corners(size))


def _shorter_side(boxes: Tensor) -> Tensor:
    return torch.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
