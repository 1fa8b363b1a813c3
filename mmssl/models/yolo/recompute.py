"""Activation checkpointing that leaves BN's running statistics as an ordinary pass would."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmssl.ranks import gather

_MAPS_PER_CONVOLUTION = 4  # its output, the norm's and the activation's, and one for sums and concatenations


class Need:
    """Whether a module is to be checkpointed: as its `with_cp` says, or for "auto" as its first training pass shows.

    That pass is checkpointed. Later ones are not if the activations would take under half of every rank's free memory.
    """

    def __init__(self, with_cp: bool | str) -> None:
        self.checkpoints, self.decided = bool(with_cp), with_cp != "auto"

    def run(self, owner: nn.Module, forward: Callable[..., Any], *inputs: Tensor) -> Any:
        """Return `forward(*inputs)`, which runs the layers of `owner` and heeds `checkpoints`."""
        if self.decided or not torch.is_grad_enabled():
            return forward(*inputs)
        sizes: list[int] = []
        with ExitStack() as hooks:
            for module in owner.modules():
                if isinstance(module, nn.Conv2d):
                    hook = module.register_forward_hook(
                        lambda _, __, out: sizes.append(out.numel() * out.element_size())
                    )
                    hooks.enter_context(hook)
            outputs = forward(*inputs)
        fits = _MAPS_PER_CONVOLUTION * sum(sizes) < free_memory(inputs[0].device) / 2
        self.checkpoints, self.decided = not all(gather(fits)), True  # SyncBN needs all ranks to run the same passes
        return outputs


def free_memory(device: torch.device) -> int:
    """In bytes. A CPU counts as having none, since a job's share of the host's memory is not known."""
    if device.type != "cuda":
        return 0
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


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
