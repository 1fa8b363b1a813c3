"""The optimiser wrapper of the tuned path."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import Tensor, nn

from mmssl.compat.runner import unwrap
from mmssl.models.agreement import PRECISION_ERROR, Trace, agreeing_tuning, trace
from mmssl.models.tuning import STOCK, Tuning, describe_speedups, half_type, tuned_features
from mmssl.progress import say
from mmssl.ranks import gather
from mmssl.registry import OPTIM_WRAPPERS


class _Tuned(OptimWrapper):
    def __init__(self, nominal_batch: int | None = None, batch_size_per_gpu: int = 1, **kwargs: Any) -> None:
        self.sums = nominal_batch is not None
        if nominal_batch is not None:
            kwargs["accumulative_counts"] = max(round(nominal_batch / batch_size_per_gpu / get_world_size()), 1)
        super().__init__(**kwargs)
        self.tuning: Tuning | None = None
        # Now, before MMYOLO's EMA takes hold of the weights' memory.
        self._kernels = [one for group in self.optimizer.param_groups for one in group["params"] if one.dim() == 4]
        self._laid_out = [kernel.data.to(memory_format=torch.channels_last) for kernel in self._kernels]
        self._lay_out(True)

    def _lay_out(self, channels_last: bool) -> None:
        for kernel, laid_out in zip(self._kernels, self._laid_out):
            kernel.data = laid_out if channels_last else laid_out.contiguous()

    def step(self, **kwargs: Any) -> None:
        super().step(**kwargs)
        if self.tuning and not self.tuning.head_layout:  # the weights have left the memory that an EMA watches
            for kernel, laid_out in zip(self._kernels, self._laid_out):
                laid_out.copy_(kernel.data)

    def scale_loss(self, loss: Tensor) -> Tensor:
        return loss if self.sums else super().scale_loss(loss)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        detector = unwrap(model)
        with (
            OptimWrapper.optim_context(self, model),
            tuned_features(detector, self.tuning) if self.tuning else self._choosing(detector),
        ):
            yield

    def _choosing(self, detector: nn.Module) -> AbstractContextManager:
        """Have the first batch try each speed-up, and then train under those that keep its loss."""
        stock_loss = detector.loss

        def loss(images: Tensor, samples: Any) -> Any:
            def job() -> float:
                return float(detector.parse_losses(stock_loss(images, copy.deepcopy(samples)))[0])

            # An untrained network magnifies rounding layer by layer, so its features say little about precision.
            def keeps_loss(ours: Trace) -> bool:
                return math.isclose(ours.result, stock.result, rel_tol=PRECISION_ERROR)

            self._lay_out(False)
            stock = trace(detector, STOCK, job)
            self._lay_out(True)
            self.tuning = agreeing_tuning(detector, job, stock, keeps_loss)
            if not all(gather(self.tuning.head_layout)):  # perhaps it can take its inputs so, if not its weights
                self._lay_out(False)
                self.tuning = replace(agreeing_tuning(detector, job, stock, keeps_loss), head_layout=False)
            say(f"Speed-ups in training, {describe_speedups(self.tuning.describe())}.")
            with tuned_features(detector, self.tuning):
                return stock_loss(images, samples)

        return patch.object(detector, "loss", loss)


class _TunedWithScaler(_Tuned, AmpOptimWrapper):
    """fp16 needs its loss scaled."""


@OPTIM_WRAPPERS.register_module(name="TunedOptimWrapper")
def build_tuned_wrapper(**kwargs: Any) -> OptimWrapper:
    """An `OptimWrapper` that trains channels-last, and in mixed precision, as far as the model agrees with that.

    With `nominal_batch` and `batch_size_per_gpu`, gradients are summed until about that many images have
    been seen, as YOLO's recipes expect. (`accumulative_counts` averages them.)
    """
    return (_TunedWithScaler if half_type(get_device()) == torch.float16 else _Tuned)(**kwargs)
