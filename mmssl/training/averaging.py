"""Updating a moving average of all weights with one operation, in place of one for each weight."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

_MMYOLO = "mmyolo.models.layers.ema.ExpMomentumEMA"
_KNOWN = (
    "mmengine.model.averaged_model.ExponentialMovingAverage",
    "mmdet.models.layers.ema.ExpMomentumEMA",
    _MMYOLO,
)


class _Tensors(list):
    """Stands in for one tensor in an average's own `avg_func`, which thus keeps its formula."""

    def lerp_(self, others: list[Tensor], weight: float) -> None:
        torch._foreach_lerp_(self, others, weight)

    def mul_(self, factor: float) -> _Tensors:
        torch._foreach_mul_(self, factor)
        return self

    def add_(self, others: list[Tensor], alpha: float) -> None:
        torch._foreach_add_(self, others, alpha=alpha)


class ForeachUpdate:
    """Replaces `update_parameters` of an averaged model. Make it after any checkpoint has been loaded."""

    def __init__(self, average: Any) -> None:
        self.average, self.steps = average, int(average.steps)
        self.names = [name for name, tensor in average.avg_parameters.items() if tensor.is_floating_point()]
        self.averaged = _Tensors(average.avg_parameters[name].data for name in self.names)

    @staticmethod
    def suits(average: Any, model: nn.Module) -> bool:
        kind = f"{type(average).__module__}.{type(average).__name__}"
        same_device = next(average.parameters()).device == next(model.parameters()).device
        # Without `update_buffers`, MMYOLO's copies the buffers only once.
        return kind in _KNOWN and same_device and (average.update_buffers or kind != _MMYOLO)

    @torch.no_grad()
    def __call__(self, model: nn.Module) -> None:
        average = self.average
        if self.steps == 0:
            type(average).update_parameters(average, model)
        else:
            if self.steps % average.interval == 0:
                source = model.state_dict(keep_vars=True) if average.update_buffers else dict(model.named_parameters())
                average.avg_func(self.averaged, [source[name] for name in self.names], self.steps)
            if not average.update_buffers:
                for ours, theirs in zip(average.module.buffers(), model.buffers()):
                    ours.copy_(theirs)
            average.steps += 1
        self.steps += 1
