"""The tuned path: channels-last, mixed precision in the feature extractor, and folded BatchNorm."""

from __future__ import annotations

import copy
import ctypes
import platform
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from mmengine.utils import apply_to
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


@cache
def half_type(device: str) -> torch.dtype | None:
    """The 16-bit type that this hardware computes in natively, if there is one."""
    if device == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # older torch is slow in bf16 anyway
    return torch.bfloat16 if device == "cpu" and has_bf16 and has_bf16() else None


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, which costs a third of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**30)


@contextmanager
def tuned_features(detector: nn.Module) -> Iterator[None]:
    """Run backbone and neck channels-last and in mixed precision. Heads, losses and decoding stay in fp32."""
    extract = detector.extract_feat

    def extract_tuned(images: Tensor) -> Any:
        dtype = half_type(images.device.type)
        images = images.contiguous(memory_format=torch.channels_last)
        if dtype is None:
            return extract(images)
        with torch.autocast(images.device.type, dtype):
            features = extract(images)
        return apply_to(features, torch.is_tensor, Tensor.float)

    keep_freed_memory()
    detector.extract_feat = extract_tuned
    try:
        yield
    finally:
        del detector.extract_feat


@contextmanager
def varying_shapes() -> Iterator[None]:
    """Suspend a config's `cudnn_benchmark`, which would time every algorithm anew for each size of image and batch."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@torch.no_grad()
def fold_batch_norm(detector: nn.Module, probe: Tensor) -> nn.Module:
    """A copy of an eval-mode detector with each BatchNorm of its features merged into the convolution before it.

    The pairs are found by watching `probe` flow, since the order of modules misleads for BatchNorms that
    follow a concatenation. If folding changes the features, the detector is returned as it is.
    """
    folded = copy.deepcopy(detector)
    calls: Counter[nn.Module] = Counter()
    makers: dict[int, tuple[nn.Module, Tensor]] = {}
    pairs = []

    def watch(module: nn.Module, inputs: tuple, output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            makers[id(output)] = module, output
        elif id(inputs[0]) in makers and module.running_mean is not None:
            pairs.append((makers[id(inputs[0])][0], module))

    names = {module: name for name, module in folded.named_modules() if type(module) in (nn.Conv2d, nn.BatchNorm2d)}
    handles = [module.register_forward_hook(watch) for module in names]
    before = folded.extract_feat(probe)
    for handle in handles:
        handle.remove()
    for conv, norm in pairs:
        if calls[conv] == calls[norm] == 1:
            for old, new in ((conv, fuse_conv_bn_eval(conv, norm)), (norm, nn.Identity())):
                parent, _, child = names[old].rpartition(".")
                setattr(folded.get_submodule(parent), child, new)
    after = folded.extract_feat(probe)
    same = all((old - new).abs().max() <= 1e-2 * old.abs().max() for old, new in zip(before, after))
    return folded if same else detector
