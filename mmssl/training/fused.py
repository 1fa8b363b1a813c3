"""Switching an optimiser that has been built, and perhaps resumed, to torch's fused kernels."""

from __future__ import annotations

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer

_KERNEL_CHOICES = ("fused", "foreach")


def fuse(optimizer: Optimizer) -> None:
    """Use one kernel for each group of weights, if torch has it and the config has not ruled it out.

    Call it once the weights have their final layout: these kernels read the state as if it were laid out alike.
    """
    settings = optimizer.defaults
    if type(optimizer) not in (SGD, Adam, AdamW) or torch.__version__ < "2.4":
        return
    if any(settings[choice] is False for choice in _KERNEL_CHOICES) or settings["differentiable"]:
        return
    for group in optimizer.param_groups:
        weights = [weight for weight in group["params"] if weight.requires_grad]
        if group.get("dampening") or not all(w.dtype == torch.float32 and (w.is_cpu or w.is_cuda) for w in weights):
            continue
        group.update(fused=True, foreach=False)
        for weight in weights:
            state = optimizer.state.get(weight, {})
            for name, value in state.items():
                if name == "step":
                    state[name] = torch.as_tensor(value, dtype=torch.float32, device=weight.device)
                elif torch.is_tensor(value):
                    state[name] = torch.empty_like(weight).copy_(value)
            # Fused SGD fails where some weights get their first gradient later than others.
            if group.get("momentum") and state.get("momentum_buffer") is None:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def unfuse(optimizer: Optimizer) -> None:
    """Go back to the config's kernels. A checkpoint names those of the machine that wrote it."""
    for group in optimizer.param_groups:
        group.update({choice: optimizer.defaults[choice] for choice in _KERNEL_CHOICES if choice in optimizer.defaults})
