"""A model's input for each view of an image.

The test size always takes the stock pipeline. Other views take one resize on the device, and no more padding than the
network needs, if that shows the model the same picture at the test size. Otherwise the stock pipeline gets a resized
image.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import Compose
from torch import Tensor, nn

from mmssl.compat.config_tree import dicts_in
from mmssl.io.records import Detections
from mmssl.teachers.base import Frame, View
from mmssl.teachers.host import upload, upload_image
from mmssl.teachers.pipeline import StockPipeline, with_pixels


class Input(NamedTuple):
    """What `test_step` takes. Its boxes will refer to an image of `shown_wh`, mirrored or not."""

    pixels: Tensor
    sample: DetDataSample
    shown_wh: tuple[int, int]
    original_wh: tuple[int, int]
    flipped: bool

    def to_original(self, found: Detections) -> Detections:
        boxes = found.boxes
        if self.flipped:
            boxes[:, [0, 2]] = self.shown_wh[0] - boxes[:, [2, 0]]
        boxes *= np.tile(np.divide(self.original_wh, self.shown_wh), 2)
        boxes.clip(0, self.original_wh * 2, out=boxes)
        return found[np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(1))]


def size_of(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def view_wh(pipeline: StockPipeline, size_wh: tuple[int, int], view: View) -> tuple[int, int]:
    """The size that an image has in a view."""
    width, height = pipeline.content_wh(size_wh)
    factor = view.size / max(width, height) if isinstance(view.size, int) else view.size
    return max(1, int(width * factor + 0.5)), max(1, int(height * factor + 0.5))


def _resized(pixels: np.ndarray, size_wh: tuple[int, int], flip: bool) -> np.ndarray:
    if size_wh != size_of(pixels):
        pixels = cv2.resize(pixels, size_wh, interpolation=cv2.INTER_LINEAR)
    return cv2.flip(pixels, 1) if flip else pixels


def _interpolated(image: Tensor, size_hw: tuple[int, int]) -> Tensor:
    """OpenCV's bilinear resizing, within a grey level. Only CPUs have a kernel for bytes."""
    if image.shape[2:] == size_hw:
        return image
    if image.is_floating_point() or (image.is_cpu and image.dtype == torch.uint8):
        return nn.functional.interpolate(image, size_hw, mode="bilinear")
    return _interpolated(image.float(), size_hw).round_().to(image.dtype)


def stock_input(pipeline: StockPipeline, record: dict[str, Any], view: View) -> Input:
    original = shown = size_of(record["img"])
    if view != View():
        factors = np.divide(view_wh(pipeline, original, view), pipeline.content_wh(original))
        width, height = (factors * original).round().clip(1).astype(int).tolist()
        shown = width, height
        record = with_pixels(record, _resized(record["img"], shown, view.flip))
    packed = pipeline.finish(record)
    return Input(packed["inputs"], packed["data_samples"], shown, original, view.flip)


@dataclass
class Resizer:
    """Pads to the next multiple of the stride and not to a square, so an input's shape depends on its image alone."""

    pipeline: StockPipeline
    colour_steps: Compose
    divisor: int
    least_side: int  # for networks with unpadded convolutions
    fill: Tensor  # (channels, 1, 1), on the device

    @staticmethod
    def of(
        pipeline: StockPipeline, model: nn.Module, record: dict[str, Any], detect: Callable[[Input], Any]
    ) -> Resizer:
        """`detect` runs the model, to find out which sizes it accepts."""
        divisors = (part.get("size_divisor") or 1 for part in dicts_in(pipeline.settings))
        divisor = math.lcm(32, getattr(model.data_preprocessor, "pad_size_divisor", 1), *divisors)
        fill = upload(torch.tensor(_fill(pipeline, model))[:, None, None])
        resizer = Resizer(pipeline, _colour_steps(pipeline, record), divisor, 0, fill)
        pixels = resizer.upload(record)

        def accepts(side: int) -> bool:
            try:
                detect(replace(resizer, least_side=side).prepare(pixels, View(side)))
            except (RuntimeError, ValueError):
                return False
            return True

        # Necks that concatenate need sides that are multiples of their largest stride, which configs rarely state.
        large = max(256, min(pipeline.content_wh(size_of(record["img"]))))
        while not accepts(odd := divisor * (large // divisor | 1)):
            if (divisor := 2 * divisor) > large:
                raise ValueError("the model takes no input but that of its own pipeline")
        return replace(resizer, divisor=divisor, least_side=next(filter(accepts, range(divisor, odd, divisor)), odd))

    def upload(self, record: dict[str, Any], frame: Frame | None = None) -> Tensor:
        """A loaded record's pixels in the pipeline's colours. If those are the frame's, its copy is used."""
        if self.colour_steps.transforms:
            record = self.colour_steps(with_pixels(record, record["img"].copy()))
        return frame.uploaded if frame and record["img"] is frame.pixels else upload_image(record["img"])

    def prepare(self, image: Tensor, view: View) -> Input:
        """For an image from `upload`."""
        channels, original = image.shape[1], (image.shape[3], image.shape[2])
        width, height = view_wh(self.pipeline, original, view)
        rows, columns = (max(side + -side % self.divisor, self.least_side) for side in (height, width))
        content, padded = _interpolated(image, (height, width))[0], image.new_empty(channels, rows, columns)
        padded[:, :height, :width] = content.contiguous().flip(2) if view.flip else content
        padded[:, height:] = padded[:, :height, width:] = self.fill[:channels]
        shapes = dict(img_shape=(height, width), ori_shape=(height, width), scale_factor=(1.0, 1.0))
        sample = DetDataSample(metainfo=shapes | self.pipeline.prompts)
        return Input(padded, sample, (width, height), original, view.flip)

    def shows_the_same(self, record: dict[str, Any]) -> bool:
        """Whether the stock input holds our picture, in its corner or its centre."""
        ours, stock = self.prepare(self.upload(record), View()), stock_input(self.pipeline, record, View()).pixels
        width, height = ours.shown_wh
        spare = stock.shape[1] - height, stock.shape[2] - width
        if min(spare) < 0 or len(stock) != len(ours.pixels):
            return False

        def coarse(pixels: Tensor, top: int, left: int) -> torch.Tensor:  # interpolations differ in detail
            content = pixels[:, top : top + height, left : left + width]
            return nn.functional.adaptive_avg_pool2d(content.cpu().float(), 16)

        wanted = coarse(ours.pixels, 0, 0)
        return any(
            (coarse(stock, top, left) - wanted).abs().mean() <= 0.01 * wanted.abs().max()
            for top, left in product(*({0, room // 2} for room in spare))
        )


def _colour_steps(pipeline: StockPipeline, record: dict[str, Any]) -> Compose:
    """The steps that change an image's values, and leave its size alone."""
    found = []
    pixels = cv2.resize(record["img"], (131, 77))  # no pipeline's own size
    for step in pipeline.steps[:-1]:
        try:
            result = step(with_pixels(record, pixels.copy()))["img"]
        except Exception:  # it builds on an earlier step, and so is part of the geometry
            continue
        if result.shape[:2] == pixels.shape[:2] and not np.array_equal(result, pixels):
            found.append(step)
    return Compose(found)


def _fill(pipeline: StockPipeline, model: nn.Module) -> tuple[float, ...]:
    """The pipeline's padding colour, or else the one that normalises to zero."""
    for step in dicts_in(pipeline.settings):
        if "pad_val" in step:
            value = step["pad_val"].get("img", 0) if isinstance(step["pad_val"], dict) else step["pad_val"]
            return tuple(np.resize(value, 3).round().tolist())
    preprocessor = model.data_preprocessor
    mean = np.resize(getattr(preprocessor, "mean", torch.zeros(3)).flatten().round().tolist(), 3).tolist()
    return tuple(mean[::-1] if getattr(preprocessor, "_channel_conversion", False) else mean)
