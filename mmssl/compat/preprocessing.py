"""MMYOLO's training preprocessor swaps channels by a list of indices, whose upload makes the host wait."""

from __future__ import annotations

from typing import Any

from torch import nn


def is_yolov5_preprocessor(preprocessor: Any) -> bool:
    return type(preprocessor).__name__ == "YOLOv5DetDataPreprocessor"


def normalising_in_place(preprocessor: nn.Module) -> list[tuple[Any, str, Any]]:
    """The attributes to replace during a training step, for the same pixels with no wait and fewer copies."""
    if not is_yolov5_preprocessor(preprocessor):
        return []
    swaps, normalises = preprocessor._channel_conversion, preprocessor._enable_normalize

    def cast_data(data: Any) -> Any:
        data = type(preprocessor).cast_data(preprocessor, data)  # it calls this function again for each part
        if not isinstance(data, dict) or "inputs" not in data:
            return data
        images = data["inputs"]
        if swaps and images.shape[1] == 3:
            images = images.flip(1)
        if normalises:
            images = images.to(preprocessor.mean.dtype, copy=True).sub_(preprocessor.mean).div_(preprocessor.std)
        return {**data, "inputs": images}

    replaced = dict(cast_data=cast_data, _channel_conversion=False, _enable_normalize=False)
    return [(preprocessor, name, value) for name, value in replaced.items()]
