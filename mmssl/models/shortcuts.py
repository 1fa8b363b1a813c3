"""Cheaper ways to the same training loss. Each is a list of attributes to replace while a step runs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mmssl.models.tuning import fold_batch_norm
from mmssl.models.yolo_loss import has_yolov5_loss, yolov5_loss

Shortcut = list[tuple[Any, str, Any]]  # an object, the name of its attribute, and the value to use


@contextmanager
def taking(shortcut: Shortcut) -> Iterator[None]:
    """Like `patch.object` for each entry, at a cost that every step can bear."""
    before = [(vars(owner), name, name in vars(owner), vars(owner).get(name)) for owner, name, _ in shortcut]
    for owner, name, value in shortcut:
        owner.__dict__[name] = value
    try:
        yield
    finally:
        for attributes, name, was_set, value in reversed(before):
            if was_set:
                attributes[name] = value
            else:
                del attributes[name]


def find_shortcuts(detector: nn.Module, images: Tensor, eager: bool) -> dict[str, Shortcut]:
    """Those that may suit this detector, by the names that the log shows. The caller must compare their losses."""
    head = getattr(detector, "bbox_head", None)
    activations = [module for module in detector.modules() if isinstance(module, nn.SiLU | nn.Mish | nn.Hardswish)]
    found: dict[str, Shortcut] = {
        "loss in fixed shapes": [(head, "loss_by_feat", partial(yolov5_loss, head))] if has_yolov5_loss(head) else [],
        # Their gradients need their inputs, so that autograd would copy those first.
        "activations out of place": [(module, "inplace", False) for module in activations if module.inplace],
        "dense gradients": [
            (module, "forward", partial(_with_dense_gradient, module.forward))
            for module in activations
            if eager and images.is_cpu
        ],
        "frozen layers folded": _folded_frozen_stages(detector, images),
    }
    return {name: shortcut for name, shortcut in found.items() if shortcut}


def _with_dense_gradient(activate: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A concatenation hands back slices of a few channels, on which a CPU's kernels are several times slower."""
    x = activate(x)
    if x.requires_grad and x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last):
        x.register_hook(lambda grad: None if grad is None else grad.contiguous(memory_format=torch.channels_last))
    return x


class _Backbone(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def extract_feat(self, images: Tensor) -> Any:
        return self.backbone(images)


def _folded_frozen_stages(detector: nn.Module, images: Tensor) -> Shortcut:
    """A ResNet's frozen stages, with each BatchNorm merged into its convolution, for as long as they stay frozen."""
    resnet: Any = getattr(detector, "backbone", None)
    if type(resnet).__name__ != "ResNet" or getattr(resnet, "frozen_stages", -1) < 0:
        return []
    names = ["stem"] if resnet.deep_stem else ["conv1", resnet.norm1_name]
    names += resnet.res_layers[: resnet.frozen_stages]
    parts = nn.ModuleList(getattr(resnet, name) for name in names)
    weights, layers = list(parts.parameters()), list(parts.modules())[1:]
    folded = fold_batch_norm(_Backbone(copy.deepcopy(resnet)).eval(), images[:1]).backbone.requires_grad_(False)

    def forward(stock: Callable[[Tensor], Tensor], quick: nn.Module, x: Tensor) -> Tensor:
        thawed = any(weight.requires_grad for weight in weights) or any(
            layer.training for layer in layers if hasattr(layer, "running_mean")
        )
        return stock(x) if thawed else quick(x)

    return [
        (part, "forward", partial(forward, part.forward, getattr(folded, name))) for name, part in zip(names, parts)
    ]
