"""Trying each speed-up on a real batch, beside the stock path. One is used only if it gives the stock answer."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmssl.models.tuning import STOCK, Tuning, half_type, tuned_features

LAYOUT_ERROR, PRECISION_ERROR = 0.01, 0.05  # relative; an operator that misreads its input is off by about 1
_SAMPLES = 512


@dataclass
class Trace:
    """Samples of what the feature extractor returned, and of every module's output after that."""

    features: list[Tensor] = field(default_factory=list)
    heads: list[Tensor] = field(default_factory=list)
    images: Tensor | None = None
    result: Any = None
    failed: bool = False


def trace(model: nn.Module, tuning: Tuning, job: Callable[[], Any]) -> Trace:
    """Run a job that calls the model, and leave no mark on the model or on the random numbers.

    Only the stock path's errors are raised.
    """
    found, extracting = Trace(), [False]

    def keep(samples: list[Tensor], outputs: Any) -> None:
        def sample(tensor: Tensor) -> None:
            samples.append(tensor.flatten()[:: tensor.numel() // _SAMPLES | 1].double().nan_to_num(0, 0, 0).cpu())

        apply_to(outputs, lambda value: torch.is_tensor(value) and value.is_floating_point(), sample)

    def watch(module: nn.Module, inputs: Any, outputs: Any) -> None:
        if not extracting[0] and torch.is_tensor(outputs):
            keep(found.heads, outputs)

    with ExitStack() as stack:
        stack.enter_context(_leaving_no_mark(model))
        stack.enter_context(tuned_features(model, tuning))
        extract = model.extract_feat

        def watched(images: Tensor, *others: Any, **options: Any) -> Any:
            extracting[0], found.images = True, images
            features = extract(images, *others, **options)
            extracting[0] = False
            keep(found.features, features)
            return features

        stack.enter_context(patch.object(model, "extract_feat", watched))
        for module in model.modules():
            stack.enter_context(module.register_forward_hook(watch))
        try:
            found.result = job()
        except Exception:
            if tuning == STOCK:
                raise
            found.failed = True
    return found


@contextmanager
def _leaving_no_mark(model: nn.Module) -> Iterator[None]:
    """Also turns off TF32, whose noise would count against a layout."""
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    states, tf32 = (random.getstate(), np.random.get_state()), torch.backends.cudnn.allow_tf32
    devices = [torch.cuda.current_device()] if next(model.parameters()).is_cuda else []
    torch.backends.cudnn.allow_tf32 = False
    try:
        with torch.no_grad(), torch.random.fork_rng(devices):
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = tf32
        random.setstate(states[0])
        np.random.set_state(states[1])
        for buffer, value in buffers:
            buffer.data.copy_(value)


def close(ours: list[Tensor], stock: list[Tensor], error: float) -> bool:
    return len(ours) == len(stock) > 0 and all(
        a.shape == b.shape and (a - b).norm() <= error * b.norm() + 1e-6 for a, b in zip(ours, stock)
    )


def agreeing_tuning(
    model: nn.Module, job: Callable[[], Any], stock: Trace, precise_enough: Callable[[Trace], bool]
) -> Tuning:
    """The speed-ups under which `job` gives what it gave in `stock`. The caller judges the lower precision."""
    laid_out = trace(model, Tuning(layout=True, head_layout=True, precision=False), job)
    layout = close(laid_out.features, stock.features, LAYOUT_ERROR)
    tuning = Tuning(layout, layout and not laid_out.failed and close(laid_out.heads, stock.heads, LAYOUT_ERROR), False)
    if half_type(next(model.parameters()).device.type) is None:
        return tuning
    halved = trace(model, replace(tuning, precision=True), job)
    return replace(tuning, precision=not halved.failed and precise_enough(halved))
