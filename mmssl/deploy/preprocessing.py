"""A test pipeline and a data preprocessor as tensor operations, which can be traced for images of any size.

Sizes are pairs of height and width in float64, so that they round as they do in the pipeline.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmssl.errors import MmsslError
from mmssl.models.dense import normalised


@dataclass(frozen=True)
class Canvas:
    """RGB `pixels` of this `size`. A point of the image lies at `point * zoom + offset` in it."""

    pixels: Tensor
    size: Tensor
    zoom: Tensor
    offset: Tensor

    def resized(self, size: Tensor, averaging: bool = False) -> Canvas:
        """OpenCV's bilinear resizing, or with `averaging` its INTER_AREA where the image shrinks."""
        size, pixels = torch.maximum(size, _pair(1)), self.pixels
        for axis in (0, 1):
            old, new = self.size[axis : axis + 1].float(), size[axis : axis + 1].float()
            centres = (torch.arange(size.long()[axis]).float() + 0.5) * (old / new)
            if averaging:  # the mean over a window, from running sums; a window of one pixel is bilinear
                reach = (old / new).clamp(min=1) / 2
                centres = torch.minimum(torch.maximum(centres, reach), old - reach)
                sums = nn.functional.pad(pixels.float().cumsum(axis), (0, 0, axis, 0, 1 - axis, 0))
                start, end = (_between(sums, edge, old, axis) for edge in (centres - reach, centres + reach))
                pixels = (end - start) / (2 * reach)
            else:
                pixels = _between(pixels, centres - 0.5, old - 1, axis)
        return Canvas((pixels + 0.5).floor(), size, self.zoom * size / self.size, self.offset * size / self.size)

    def padded(self, before: Tensor, size: Tensor, bgr: Any) -> Canvas:
        size = torch.maximum(size, self.size)
        fill = torch.tensor(np.resize(bgr.get("img", 0) if isinstance(bgr, dict) else bgr, 3)[::-1].tolist()).float()
        first, last = before.long(), (size - self.size - before).long()
        pixels = nn.functional.pad(self.pixels.float() - fill, (0, 0, first[1], last[1], first[0], last[0])) + fill
        return replace(self, pixels=pixels, size=size)


def _pair(values: Any) -> Tensor:
    return torch.tensor(np.resize(values, 2).tolist(), dtype=torch.float64)


def _between(values: Tensor, places: Tensor, last: Tensor, axis: int) -> Tensor:
    """Linear interpolation along an axis, whose highest index is `last`."""
    places = torch.minimum(places.clamp(min=0), last)
    low, high = (values.index_select(axis, ends.long()).float() for ends in (places.floor(), places.ceil()))
    return low + (high - low) * (places - places.floor()).reshape(-1, *[1] * (2 - axis))


def _rounded_up(size: Tensor, divisor: int) -> Tensor:
    return -(-size / _pair(divisor)).floor() * _pair(divisor)


def _least(pair: Tensor) -> Tensor:
    return torch.minimum(pair[:1], pair[1:])


def _most(pair: Tensor) -> Tensor:
    return torch.maximum(pair[:1], pair[1:])


def _fitted(size: Tensor, scale: Any) -> Tensor:
    """The size, not yet rounded, at which the long and the short side stay within those of `scale`."""
    return size * _least(_pair(sorted(scale)) / torch.cat([_least(size), _most(size)]))


def _resize(canvas: Canvas, step: Any) -> Canvas:
    size = (_fitted(canvas.size, step.scale) + _pair(0.5)).floor() if step.keep_ratio else _pair(step.scale[::-1])
    return canvas.resized(size)


def _keep_ratio_resize(canvas: Canvas, step: Any) -> Canvas:
    return canvas.resized(_fitted(canvas.size, step.scale).floor(), averaging=True)


def _letter_resize(canvas: Canvas, step: Any) -> Canvas:
    frame = _pair(step.scale[::-1])
    ratio = _least(frame / canvas.size)
    canvas = canvas.resized((canvas.size * (ratio if step.allow_scale_up else torch.minimum(ratio, _pair(1)))).round())
    spare = frame - canvas.size
    if step.use_mini_pad:
        spare = spare - (spare / _pair(32)).floor() * _pair(32)
    half = spare / _pair(2)
    canvas = canvas.padded(half.floor(), canvas.size + spare, step.pad_val)
    return replace(canvas, offset=canvas.offset + (half if step.half_pad_param else half.floor()))


def _pad(canvas: Canvas, step: Any) -> Canvas:
    size = torch.maximum(canvas.size, _most(canvas.size)) if step.pad_to_square else canvas.size
    size = _rounded_up(size, step.size_divisor) if step.size_divisor else _pair(step.size[::-1]) if step.size else size
    return canvas.padded(_pair(0), size, step.pad_val)


_STEPS = dict(Resize=_resize, YOLOv5KeepRatioResize=_keep_ratio_resize, LetterResize=_letter_resize, Pad=_pad)
_IDLE = ("LoadImageFromFile", "LoadImageFromNDArray", "LoadAnnotations", "PackDetInputs")
_REQUIRED: dict[str, list[Any]] = dict(
    interpolation=["bilinear"],
    backend=["cv2"],
    scale_factor=[None],
    stretch_only=[False],
    padding_mode=["constant"],
    color_type=["color", "color_ignore_orientation"],
)


def check_steps(steps: list[Any]) -> None:
    for step in steps:
        name = type(step).__name__
        odd = [
            f" with {k}={getattr(step, k)!r}" for k, fine in _REQUIRED.items() if getattr(step, k, fine[0]) not in fine
        ]
        if odd or name not in (*_STEPS, *_IDLE):
            raise MmsslError(
                f"The test pipeline has {name}{''.join(odd)}, which cannot be exported. "
                f"These steps can, with OpenCV's bilinear resizing: {', '.join(_STEPS)}."
            )


def network_input(image: Tensor, steps: list[Any], preprocessor: nn.Module) -> tuple[Tensor, Canvas]:
    """The batch of one image, and the canvas as the pipeline leaves it."""
    canvas = Canvas(image, shape_of(image), _pair(1), _pair(0))
    for step in steps:
        if apply := _STEPS.get(type(step).__name__):
            canvas = apply(canvas, step)
    batch = normalised(canvas.pixels.permute(2, 0, 1)[None], preprocessor, bgr=False)
    spare = (_rounded_up(canvas.size, preprocessor.pad_size_divisor) - canvas.size).long()
    return nn.functional.pad(batch, (0, spare[1], 0, spare[0]), value=float(preprocessor.pad_value)), canvas


def shape_of(values: Tensor) -> Tensor:
    """The first two lengths, as a tensor that stays variable in a trace."""
    return torch._shape_as_tensor(values)[:2].double()
