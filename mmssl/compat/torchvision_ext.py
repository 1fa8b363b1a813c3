"""The stand-in for `mmcv._ext`: NMS, RoIAlign and focal loss from torchvision, under mmcv's signatures."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torchvision import ops

from mmssl.errors import MmsslError


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int = 0) -> Tensor:
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **options: Any
) -> None:
    if options["pool_mode"] != 1:
        _refuse("roi_align with max pooling")
    size = options["aligned_height"], options["aligned_width"]
    output.copy_(
        ops.roi_align(features, rois, size, options["spatial_scale"], options["sampling_ratio"], options["aligned"])
    )


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    with torch.enable_grad():  # average pooling is linear, so any input gives the gradient
        features = torch.zeros_like(grad_input, requires_grad=True)
        output = torch.empty_like(grad_output)
        roi_align_forward(features, rois, output, argmax_y, argmax_x, **options)
        grad_input.copy_(torch.autograd.grad(output, features, grad_output)[0])


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    one_hot = target[:, None] == torch.arange(logits.shape[1], device=target.device)
    loss = ops.sigmoid_focal_loss(logits, one_hot.to(logits.dtype), alpha, gamma)
    output.copy_(loss * weight[target, None] if weight.numel() else loss)


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        loss = torch.empty_like(logits)
        sigmoid_focal_loss_forward(logits, target, weight, loss, gamma, alpha)
        grad_input.copy_(torch.autograd.grad(loss.sum(), logits)[0])


def get_compiler_version() -> str:
    return "none (mmcv-lite)"


get_compiling_cuda_version = get_compiler_version


def _refuse(operator: str) -> NoReturn:
    raise MmsslError(
        f"This model needs mmcv's compiled operator '{operator}', which mmcv-lite lacks. "
        "Install the full build: pip uninstall -y mmcv-lite && pip install -U openmim && mim install mmcv==2.0.1"
    )


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _refuse(name)
