"""Batched prediction at any size, for any detector, on the tuned path."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import Compose
from torch import nn

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.io.records import Detections
from mmssl.mmconfig.datasets import inference_loader, leaves
from mmssl.models.tuning import fold_batch_norm, tuned_features, varying_shapes


class Input(NamedTuple):
    """A padded BGR image, the size of its content, and how that relates to the original."""

    pixels: torch.Tensor
    content_wh: tuple[int, int]
    original_wh: tuple[int, int]
    flipped: bool


@dataclass(frozen=True)
class Geometry:
    """How a config's test pipeline sizes an image.

    Its resizing and padding steps are replaced by one resize. Padding goes to the next multiple of the
    stride and not to a square, so an input's shape depends on its own image alone.
    """

    scale: tuple[int, int] | None
    keep_ratio: bool
    either_way: bool  # MMDetection's scale bounds the long and the short side; MMYOLO's, width and height
    divisor: int
    least_side: int  # for networks with unpadded convolutions
    fill: tuple[int, ...]

    def content_wh(self, original_wh: tuple[int, int], size: float) -> tuple[int, int]:
        """A whole `size` is the new length of the scale's long side; a float is a factor."""
        width, height = original_wh
        bounds = np.array(self.scale or (width, height), float)
        bounds *= size / bounds.max() if isinstance(size, int) else size
        if self.either_way:
            bounds = np.sort(bounds)[:: -1 if width > height else 1]
        if self.keep_ratio:
            bounds = (bounds / (width, height)).min() * np.array([width, height])
        return max(1, int(bounds[0] + 0.5)), max(1, int(bounds[1] + 0.5))

    def zoom(self, original_wh: tuple[int, int], size: float) -> float:
        return math.sqrt(math.prod(self.content_wh(original_wh, size)) / math.prod(original_wh))

    def prepare(self, image: np.ndarray, size: float, flip: bool) -> Input:
        height, width = image.shape[:2]
        new_width, new_height = self.content_wh((width, height), size)
        if (new_width, new_height) != (width, height):
            image = cv2.resize(image, (new_width, new_height), interpolation=cv2.INTER_LINEAR)
        if flip:
            image = cv2.flip(image, 1)
        below, right = (max(-side % self.divisor, self.least_side - side) for side in (new_height, new_width))
        padded = cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=self.fill)
        return Input(torch.from_numpy(padded), (new_width, new_height), (width, height), flip)


class Predictor:
    """A detector with BatchNorm folded, and the geometry and colour steps of its config's test pipeline."""

    def __init__(self, cfg: Config, model: nn.Module) -> None:
        pipeline = leaves(inference_loader(cfg).dataset)[0]["pipeline"]
        self.device = next(model.parameters()).device
        resize: dict = next((step for step in pipeline if "Resize" in type_name(step) and step.get("scale")), {})
        scale = resize.get("scale")
        keep_ratio = resize.get("keep_ratio", type_name(resize) != "Resize")
        divisor = getattr(model.data_preprocessor, "pad_size_divisor", 1)
        divisor = math.lcm(divisor, *(part.get("size_divisor") or 1 for part in dicts_in(pipeline)))
        divisor, probe = self._working_divisor(model, math.lcm(divisor, 32))
        sides = range(divisor, probe.shape[-1], divisor)
        self.geometry = Geometry(
            scale=(scale, scale) if isinstance(scale, int) else scale and tuple(scale),
            keep_ratio=keep_ratio,
            either_way=keep_ratio and type_name(resize) == "Resize",
            divisor=divisor,
            least_side=next((side for side in sides if _accepts(model, probe[..., :side, :side])), probe.shape[-1]),
            fill=_fill(pipeline, model.data_preprocessor),
        )
        others = [step for step in pipeline if not re.search("Load|Resize|Pad|Pack", type_name(step))]
        self.colour_steps = Compose(others) if others else None
        self.model = fold_batch_norm(model, probe).to(memory_format=torch.channels_last)

    def _working_divisor(self, model: nn.Module, divisor: int) -> tuple[int, torch.Tensor]:
        """Necks that concatenate need sides that are multiples of their largest stride, which configs rarely state."""
        while True:
            side = divisor * (max(2, 256 // divisor) + 1)
            probe = torch.linspace(0, 999, 3 * side * side, device=self.device).sin().view(1, 3, side, side)
            if divisor >= 256 or _accepts(model, probe):  # a fault of another kind shows when the probe is next used
                return divisor, probe
            divisor *= 2

    def recolour(self, image: np.ndarray) -> np.ndarray:
        if self.colour_steps is None:
            return image
        return self.colour_steps(dict(img=image.copy(), img_shape=image.shape[:2], ori_shape=image.shape[:2]))["img"]

    def predict(self, inputs: Sequence[Input], batch_size: int) -> list[Detections]:
        """Detections in each original image's pixels. Only inputs of one shape share a batch."""
        by_shape = defaultdict(list)
        for index, item in enumerate(inputs):
            by_shape[item.pixels.shape].append(index)
        found: dict[int, Detections] = {}
        for indices in by_shape.values():
            for start in range(0, len(indices), batch_size):
                batch = indices[start : start + batch_size]
                found.update(zip(batch, self._predict_batch([inputs[index] for index in batch])))
        return [found[index] for index in range(len(inputs))]

    @torch.no_grad()
    def _predict_batch(self, inputs: list[Input]) -> list[Detections]:
        pixels = torch.stack([item.pixels.to(self.device, non_blocking=True) for item in inputs]).permute(0, 3, 1, 2)
        shapes = [item.content_wh[::-1] for item in inputs]
        samples = [DetDataSample(metainfo=dict(img_shape=s, ori_shape=s, scale_factor=(1.0, 1.0))) for s in shapes]
        with tuned_features(self.model), varying_shapes():
            results = self.model.test_step(dict(inputs=pixels, data_samples=samples))
        return [_to_original(detections_of(result), item) for result, item in zip(results, inputs)]


@torch.no_grad()
def _accepts(model: nn.Module, images: torch.Tensor) -> bool:
    try:
        model.extract_feat(images)
    except (RuntimeError, ValueError):
        return False
    return True


def detections_of(result: DetDataSample) -> Detections:
    found = result.pred_instances.numpy()
    found = found[np.isfinite(found.bboxes).all(1)]  # sizes decoded with exp() can overflow
    return Detections(found.bboxes.astype(np.float32), found.scores.astype(np.float32), found.labels.astype(np.int64))


def _to_original(found: Detections, item: Input) -> Detections:
    boxes = found.boxes
    if item.flipped:
        boxes[:, [0, 2]] = item.content_wh[0] - boxes[:, [2, 0]]
    boxes *= np.tile(np.divide(item.original_wh, item.content_wh), 2)
    boxes.clip(0, item.original_wh * 2, out=boxes)
    return found[np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))]


def _fill(pipeline: list[dict], preprocessor: nn.Module) -> tuple[int, ...]:
    """The pipeline's padding colour, or else the one that normalises to zero."""
    for step in pipeline:
        if "pad_val" in step:
            value = step["pad_val"]["img"] if isinstance(step["pad_val"], dict) else step["pad_val"]
            return tuple(np.full(3, value).round().astype(int).tolist())
    mean = getattr(preprocessor, "mean", torch.zeros(3)).flatten().expand(3).round().int().tolist()
    return tuple(mean[::-1] if getattr(preprocessor, "_channel_conversion", False) else mean)
