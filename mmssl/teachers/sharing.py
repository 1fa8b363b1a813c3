"""Fold teachers have the same frozen stages, and so only the first of them needs to run those on a view."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from mmdet.models import ResNet
from torch import Tensor, nn

from mmssl.io.digest import digest
from mmssl.teachers.base import Frame

_BYTES_PER_FRAME = 2**24


class FrozenStages:
    """`settings` are all else that shapes their result. Teachers share only if those and every weight are equal."""

    def __init__(self, backbone: ResNet, settings: Any) -> None:
        count = min(backbone.frozen_stages, len(backbone.res_layers))
        self.backbone, self.front, self.later = backbone, copy.copy(backbone), backbone.res_layers[count:]
        self.front.res_layers = backbone.res_layers[:count]
        self.front.out_indices = sorted({index for index in backbone.out_indices if index < count} | {count - 1})
        weights = hashlib.sha256()
        for name, values in backbone.state_dict().items():
            if name.partition(".")[0] not in self.later:
                weights.update(values.cpu().double().numpy().tobytes())
        self.digest = digest([weights.hexdigest(), settings])

    @staticmethod
    def of(model: nn.Module, settings: Any) -> FrozenStages | None:
        backbone: Any = getattr(model, "backbone", None)
        frozen = getattr(type(backbone), "forward", None) is ResNet.forward and backbone.frozen_stages > 0
        return FrozenStages(backbone, settings) if frozen else None

    @contextmanager
    def shared(self, frames: Sequence[Frame], view: Hashable) -> Iterator[None]:
        """For one pass over a batch with this view of these frames."""

        def forward(images: Tensor) -> tuple[Tensor, ...]:
            key = self.digest, view, images.shape[1:]
            if all(key in frame.features for frame in frames):
                levels = [torch.cat(level) for level in zip(*(frame.features[key] for frame in frames))]
            else:
                levels = list(self.front.forward(images))
                for place, frame in enumerate(frames):
                    _keep(frame, key, [level[place : place + 1] for level in levels])
            outputs = dict(zip(self.front.out_indices, levels))
            for index, name in enumerate(self.later, len(self.front.res_layers)):
                outputs[index] = getattr(self.backbone, name)(outputs[index - 1])
            return tuple(level for index, level in outputs.items() if index in self.backbone.out_indices)

        with patch.object(self.backbone, "forward", forward):
            yield


def _keep(frame: Frame, key: Hashable, levels: list[Tensor]) -> None:
    held = (level.numel() * level.element_size() for own in (*frame.features.values(), levels) for level in own)
    if sum(held) <= _BYTES_PER_FRAME:
        frame.features[key] = [level.clone() for level in levels]  # a neck may change its inputs in place
