"""The optimiser wrapper of the tuned path."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import Tensor, nn

from mmssl.compat.preprocessing import normalising_in_place
from mmssl.compat.runner import unwrap
from mmssl.errors import MmsslError
from mmssl.models.agreement import PRECISION_ERROR, Trace, agreeing_tuning, trace
from mmssl.models.shortcuts import Shortcut, find_shortcuts, taking
from mmssl.models.tuning import STOCK, Tuning, describe_speedups, half_type, tuned_features
from mmssl.progress import say
from mmssl.ranks import gather
from mmssl.registry import OPTIM_WRAPPERS
from mmssl.training.fused import fuse, unfuse

_SHORTCUT_ERROR = 0.02  # relative; on a GPU, the stock loss picks at random among boxes that claim one cell


class _Tuned(OptimWrapper):
    def __init__(
        self, nominal_batch: int | None = None, batch_size_per_gpu: int = 1, compile: bool | dict = False, **kwargs: Any
    ) -> None:
        self.sums = nominal_batch is not None
        if nominal_batch is not None:
            kwargs["accumulative_counts"] = max(round(nominal_batch / batch_size_per_gpu / get_world_size()), 1)
        super().__init__(**kwargs)
        self.tuning: Tuning | None = None
        self.shortcuts: dict[str, Shortcut] = {}
        self._compile, self._kernels_chosen = {} if compile is True else compile, False
        # Now, before MMYOLO's EMA takes hold of the weights' memory.
        self._kernels = [one for group in self.optimizer.param_groups for one in group["params"] if one.dim() == 4]
        self._laid_out = [kernel.data.to(memory_format=torch.channels_last) for kernel in self._kernels]
        self._lay_out(True)

    def _lay_out(self, channels_last: bool) -> None:
        for kernel, laid_out in zip(self._kernels, self._laid_out):
            kernel.data = laid_out if channels_last else laid_out.contiguous()

    def step(self, **kwargs: Any) -> None:
        if not self._kernels_chosen:
            fuse(self.optimizer)
            self._kernels_chosen = True
        super().step(**kwargs)
        if self.tuning and not self.tuning.head_layout:  # the weights have left the memory that an EMA watches
            for kernel, laid_out in zip(self._kernels, self._laid_out):
                laid_out.copy_(kernel.data)

    def load_state_dict(self, state_dict: dict) -> None:
        super().load_state_dict(state_dict)
        unfuse(self.optimizer)
        self._kernels_chosen = False

    def scale_loss(self, loss: Tensor) -> Tensor:
        return loss if self.sums else super().scale_loss(loss)

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        detector = unwrap(model)
        with OptimWrapper.optim_context(self, model), taking(normalising_in_place(detector.data_preprocessor)):
            if self.tuning:
                with self._sped_up(detector, self.tuning):
                    yield
            else:
                with taking([(detector, "loss", partial(self._first_loss, detector, detector.loss))]):
                    yield

    @contextmanager
    def _sped_up(self, detector: nn.Module, tuning: Tuning) -> Iterator[None]:
        with taking([part for one in self.shortcuts.values() for part in one]), tuned_features(detector, tuning):
            yield

    def _first_loss(self, detector: nn.Module, loss: Callable[..., Any], images: Tensor, samples: Any) -> Any:
        """Have the first batch try each speed-up, and then train under those that keep its loss."""

        def job() -> dict[str, float]:
            terms = detector.parse_losses(loss(images, copy.deepcopy(samples)))[1]
            return {name: float(value) for name, value in terms.items() if "loss" in name}

        # An untrained network magnifies rounding layer by layer, so its features say little about precision.
        def keeps_loss(ours: Trace) -> bool:
            return math.isclose(ours.result["loss"], stock.result["loss"], rel_tol=PRECISION_ERROR)

        self._lay_out(False)
        stock = trace(detector, STOCK, job)
        self._lay_out(True)
        self.tuning = agreeing_tuning(detector, job, stock, keeps_loss)
        if not all(gather(self.tuning.head_layout)):  # perhaps it can take its inputs so, if not its weights
            self._lay_out(False)
            self.tuning = replace(agreeing_tuning(detector, job, stock, keeps_loss), head_layout=False)

        found = find_shortcuts(detector, images, eager=self._compile is False)
        for name, shortcut in found.items():
            with taking(shortcut):
                if _same_terms(trace(detector, replace(self.tuning, precision=False), job), stock):
                    self.shortcuts[name] = shortcut
        if self._compile is not False:
            compiled = torch.compile(detector.extract_feat, **self._compile)
            found["compiled"] = self.shortcuts["compiled"] = [(detector, "extract_feat", compiled)]
        speedups = self.tuning.describe() | {name: name in self.shortcuts for name in found}
        say(f"Speed-ups in training, {describe_speedups(speedups)}.")

        with self._sped_up(detector, self.tuning):
            losses = loss(images, samples)
        if "compiled" in found:  # judged by the real step, since a trial without gradients would compile another graph
            ours = float(detector.parse_losses(losses)[0].detach())
            if not keeps_loss(Trace(result=dict(loss=ours))):
                raise MmsslError(
                    f"The compiled network gives a loss of {ours:.4g}, and the stock one {stock.result['loss']:.4g}. "
                    "Remove optim_wrapper.compile."
                )
        return losses


def _same_terms(ours: Trace, stock: Trace) -> bool:
    return not ours.failed and all(
        math.isclose(ours.result.get(name, math.nan), value, rel_tol=_SHORTCUT_ERROR)
        for name, value in stock.result.items()
    )


class _TunedWithScaler(_Tuned, AmpOptimWrapper):
    """fp16 needs its loss scaled."""


@OPTIM_WRAPPERS.register_module(name="TunedOptimWrapper")
def build_tuned_wrapper(**kwargs: Any) -> OptimWrapper:
    """An `OptimWrapper` that trains channels-last, and in mixed precision, as far as the model agrees with that.

    With `nominal_batch` and `batch_size_per_gpu`, gradients are summed until about that many images have
    been seen, as YOLO's recipes expect. (`accumulative_counts` averages them.) `compile` is True, or the
    arguments of `torch.compile`, for backbone and neck.
    """
    return (_TunedWithScaler if half_type(get_device()) == torch.float16 else _Tuned)(**kwargs)
