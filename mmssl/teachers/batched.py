"""A dense detector on a batch, without `test_step`.

The device decodes the batch's candidates, and they come back in one copy. NMS runs on the host, in whichever thread
reads a result: on a GPU it would make the host wait, and its memory would grow with the square of the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmssl.io.records import Detections
from mmssl.jit import compiled
from mmssl.models.dense import Decoder, normalised
from mmssl.teachers.host import download, upload
from mmssl.teachers.resize import Input

_KEPT_SHAPES = 64


@compiled
def suppress(boxes: np.ndarray, labels: np.ndarray, iou: float, most: int) -> np.ndarray:
    """Greedy NMS within each label, for boxes sorted from the best. It stops once `most` are kept."""
    kept, count = np.empty(len(boxes), np.int64), 0
    newest = np.full(labels.max() + 1 if len(labels) else 0, -1, np.int64)
    earlier = np.empty(len(boxes), np.int64)  # links each label's kept boxes
    for index in range(len(boxes)):
        if count == most:
            break
        left, top, right, bottom = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
        other = newest[labels[index]]
        while other >= 0:
            width = min(right, boxes[other, 2]) - max(left, boxes[other, 0])
            height = min(bottom, boxes[other, 3]) - max(top, boxes[other, 1])
            if width > 0 and height > 0:
                area = (boxes[other, 2] - boxes[other, 0]) * (boxes[other, 3] - boxes[other, 1])
                if width * height > iou * (area + (right - left) * (bottom - top) - width * height):
                    break
            other = earlier[other]
        if other < 0:
            earlier[index], newest[labels[index]], kept[count] = newest[labels[index]], index, index
            count += 1
    return kept[:count]


@dataclass
class Queued:
    """One image of a batch that the device may still be working on. `item` has given up its pixels."""

    batch: Callable[[], np.ndarray]
    place: int
    item: Input
    decoder: Decoder

    def candidates(self, floor: float = -1) -> Detections:
        """Before NMS and in the input's pixels, the best first."""
        rows = self.batch()[self.place]
        rows = rows[rows[:, 6] > floor]
        rows = rows[np.lexsort((*rows[:, [5, 0, 1]].T, -rows[:, 4]))]  # top-k leaves equal scores in any order
        return Detections(rows[:, :4].copy(), rows[:, 4].copy(), rows[:, 5].astype(np.int64))

    def detections(self) -> Detections:
        """What `test_step` would give, in the original image's pixels."""
        head, of_mmyolo, facts = self.decoder.head, self.decoder.of_mmyolo, self.item.sample.metainfo
        settings: Any = head.test_cfg
        found = self.candidates(settings.get("score_thr", -1 if of_mmyolo else 0))
        boxes = found.boxes
        if of_mmyolo and facts.get("pad_param") is not None:
            boxes -= np.asarray(facts["pad_param"], np.float32)[[2, 0, 2, 0]]
        elif not of_mmyolo and getattr(head.bbox_coder, "clip_border", True):
            boxes.clip(0, np.array(facts["img_shape"], np.float32)[[1, 0, 1, 0]], out=boxes)
        boxes /= np.resize(facts["scale_factor"], 4).astype(np.float32)
        found = found[np.isfinite(boxes).all(1)]
        if (least := settings.get("min_bbox_size", -1)) >= 0:
            found = found[(found.boxes[:, 2:] - found.boxes[:, :2] > least).all(1)]
        groups = found.labels * (not settings.nms.get("class_agnostic"))
        most = len(found) if of_mmyolo and settings.get("yolox_style") else settings.max_per_img
        return self.item.to_original(found[suppress(found.boxes, groups, float(settings.nms.iou_threshold), most)])


class BatchedDetector:
    """For a model that `is_dense`."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.decoder = model, Decoder(model.bbox_head)
        self._priors: dict[torch.Size, list[Tensor]] = {}

    def queue(self, inputs: Sequence[Input]) -> list[Queued]:
        """For inputs of one shape."""
        model, preprocessor = self.model, self.model.data_preprocessor
        batch = normalised(upload(torch.stack([item.pixels for item in inputs])), preprocessor)
        below, right = (-side % preprocessor.pad_size_divisor for side in batch.shape[2:])
        if below or right:
            batch = nn.functional.pad(batch, (0, right, 0, below), value=preprocessor.pad_value)
        maps, shape = model.bbox_head(model.extract_feat(batch)), batch.shape[2:]
        self._priors[shape] = priors = self._priors.pop(shape, None) or self.decoder.priors(maps)
        if len(self._priors) > _KEPT_SHAPES:
            del self._priors[next(iter(self._priors))]
        boxes, scores, labels, factors = self.decoder.candidates(maps, priors, lambda own, n: min(own.shape[1], n))
        columns = scores if factors is None else scores * factors, labels.float(), scores
        rows = download(torch.cat([boxes, torch.stack(columns, 2)], 2).float())
        return [Queued(rows, place, item._replace(pixels=None), self.decoder) for place, item in enumerate(inputs)]
