"""The optimiser wrapper of the tuned path."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import Tensor, nn

from mmssl.compat.runner import unwrap
from mmssl.models.tuning import half_type, tuned_features
from mmssl.registry import OPTIM_WRAPPERS


class _Tuned(OptimWrapper):
    def __init__(self, nominal_batch: int | None = None, batch_size_per_gpu: int = 1, **kwargs: Any) -> None:
        self.sums = nominal_batch is not None
        if nominal_batch is not None:
            kwargs["accumulative_counts"] = max(round(nominal_batch / batch_size_per_gpu / get_world_size()), 1)
        super().__init__(**kwargs)
        # Now, before MMYOLO's EMA takes hold of the weights' memory.
        for group in self.optimizer.param_groups:
            for weight in group["params"]:
                if weight.dim() == 4:
                    weight.data = weight.data.to(memory_format=torch.channels_last)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return loss if self.sums else super().scale_loss(loss)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with OptimWrapper.optim_context(self, model), tuned_features(unwrap(model)):
            yield


class _TunedWithScaler(_Tuned, AmpOptimWrapper):
    """fp16 needs its loss scaled."""


@OPTIM_WRAPPERS.register_module(name="TunedOptimWrapper")
def build_tuned_wrapper(**kwargs: Any) -> OptimWrapper:
    """An `OptimWrapper` that trains channels-last, and in mixed precision where the hardware has it.

    With `nominal_batch` and `batch_size_per_gpu`, gradients are summed until about that many images have
    been seen, as YOLO's recipes expect. (`accumulative_counts` averages them.)
    """
    return (_TunedWithScaler if half_type(get_device()) == torch.float16 else _Tuned)(**kwargs)
