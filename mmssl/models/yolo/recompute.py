"""Activation checkpointing that leaves BN's running statistics as an ordinary pass would."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def run_checkpointed(owner: nn.Module, forward: Callable[..., Any], *inputs: Tensor) -> Any:
    """Return `forward(*inputs)`, keeping only the inputs and computing the rest again in the backward pass.

    `owner` holds the layers that `forward` uses. Only the first pass updates their buffers.
    """
    if not torch.is_grad_enabled():
        return forward(*inputs)
    has_run = False

    def run(*inputs: Tensor) -> Any:
        nonlocal has_run
        with _scratch_buffers(owner) if has_run else nullcontext():
            has_run = True
            return forward(*inputs)

    return checkpoint(run, *inputs, use_reentrant=False)


@contextmanager
def _scratch_buffers(owner: nn.Module) -> Iterator[None]:
    buffers = [(module, *named) for module in owner.modules() for named in module.named_buffers(recurse=False)]
    for module, name, buffer in buffers:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
