"""A dense detector from bytes to boxes, as one module that can be traced."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torchvision import ops

from mmssl.deploy.preprocessing import check_steps, network_input, shape_of
from mmssl.errors import MmsslError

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
        nms = self.settings.nms
        if nms.get("type", "nms") != "nms" or set(nms) - {"type", "iou_threshold", "class_agnostic", "_scope_"}:
            raise MmsslError(f"Only plain NMS can be exported, but test_cfg.nms is {dict(nms)}.")
        check_steps(steps)
        # MMDetection's RTMDet limits each level's candidates, clips before NMS and knows of no padding in front.
        self.of_mmyolo = hasattr(head, "head_module")
        self.floor = float(self.settings.get("score_thr", 0))

    def forward(self, image: Tensor, floor: Tensor) -> tuple[Tensor, ...]:
        """The boxes that score above `floor`, their scores and labels, and what the network was shown."""
        batch, canvas = network_input(image, self.steps, self.model.data_preprocessor)
        levels = self._decoded(self.model.bbox_head(self.model.extract_feat(batch)))
        if self.of_mmyolo:
            boxes, scores, labels = self._candidates(*map(torch.cat, zip(*levels)))
            if "pad_param" in self.steps[-1].meta_keys:
                boxes = boxes - _corners(canvas.offset)
        else:
            boxes, scores, labels = map(torch.cat, zip(*(self._candidates(*level) for level in levels)))
            boxes = _clipped(boxes, canvas.size)
        boxes = boxes / _corners(canvas.zoom)
        if (least := self.settings.get("min_bbox_size", -1)) >= 0:
            scores = torch.where(_shorter_side(boxes) > least, scores, -torch.ones_like(scores))
        kept = self._suppress(boxes, scores, labels, floor)
        boxes = _clipped(boxes, shape_of(image))
        kept = kept[_shorter_side(boxes)[kept] > 0]
        return boxes[kept], scores[kept], labels[kept], batch

    def _decoded(self, maps: tuple[list[Tensor], ...]) -> list[tuple[Tensor, Tensor]]:
        """Each level's boxes, and their scores for every class."""
        head, levels = self.model.bbox_head, []
        priors = head.prior_generator.grid_priors([level.shape[2:] for level in maps[0]], device="cpu")
        for own, (stride, _), *outputs in zip(priors, head.prior_generator.strides, *maps):
            logits, shapes, *objectness = (
                output.permute(0, 2, 3, 1).reshape(-1, width)
                for output, width in zip(outputs, (head.num_classes, 4, 1))
            )
            strides = [torch.tensor([float(stride)])] * self.of_mmyolo
            scores = logits.sigmoid() * objectness[0].sigmoid() if objectness else logits.sigmoid()
            levels.append((head.bbox_coder.decode(own[None], shapes[None], *strides)[0], scores))
        return levels

    def _candidates(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.settings.get("multi_label", True) or not self.of_mmyolo:
            count = self.model.bbox_head.num_classes
            scores, places = self._best(scores.reshape(-1))
            rows = torch.div(places, count, rounding_mode="trunc")
            return boxes[rows], scores, places - rows * count
        scores, labels = scores.max(1)
        scores, rows = self._best(scores)
        return boxes[rows], scores, labels[rows]

    def _best(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        most = torch.tensor([self.settings.get("nms_pre", 100_000)], dtype=torch.float64)
        return scores.topk(torch.minimum(shape_of(scores), most).long()[0])

    def _suppress(self, boxes: Tensor, scores: Tensor, labels: Tensor, floor: Tensor) -> Tensor:
        nms, corner = self.settings.nms, boxes[:, :2]
        boxes = torch.cat([corner, torch.maximum(corner, boxes[:, 2:])], 1)  # ONNX would turn an inverted box around
        if not nms.get("class_agnostic"):  # each class moves to a region of its own
            counted = torch.where((scores > floor)[:, None], boxes, torch.zeros_like(boxes))
            boxes = boxes + labels[:, None].float() * (counted.max() - counted.min() + 1)
        limits = torch.tensor([self.settings.max_per_img]), torch.tensor([float(nms.iou_threshold)]), floor
        return _Suppress.apply(boxes[None], scores[None, None], *limits)[:, 2]


def _corners(pair: Tensor) -> Tensor:
    """A height and a width, as x, y, x, y."""
    return pair.float().index_select(0, torch.tensor([1, 0, 1, 0]))


def _clipped(boxes: Tensor, size: Tensor) -> Tensor:
    return torch.minimum(boxes.clamp(min=0), _corners(size))


def _shorter_side(boxes: Tensor) -> Tensor:
    return torch.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
