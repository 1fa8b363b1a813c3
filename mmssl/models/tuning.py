"""The tuned path: channels-last, mixed precision in the feature extractor, and folded BatchNorm."""

from __future__ import annotations

import copy
import ctypes
import platform
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from mmengine.model.utils import _BatchNormXd
from mmengine.utils import apply_to
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


@dataclass(frozen=True)
class Tuning:
    """Channels-last features, the same for the heads, and features in 16 bits. `agreement` finds out which are safe."""

    layout: bool
    head_layout: bool
    precision: bool

    def describe(self) -> dict[str, bool]:
        return {"layout": self.layout, "layout in the heads": self.head_layout, "precision": self.precision}


STOCK = Tuning(False, False, False)


def describe_speedups(speedups: dict[str, bool]) -> str:
    sides = {word: ", ".join(name for name in speedups if speedups[name] == (word == "on")) for word in ("on", "off")}
    return "; ".join(f"{word}: {names}" for word, names in sides.items() if names)


@cache
def half_type(device: str) -> torch.dtype | None:
    """The 16-bit type that this hardware computes in natively, if there is one."""
    if device == "cuda":
        whole = torch.cuda.get_device_capability()[0] >= 8 and torch.__version__ >= "2.1"  # 2.0 cannot upsample in bf16
        return torch.bfloat16 if whole else torch.float16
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
def tuned_features(detector: nn.Module, tuning: Tuning) -> Iterator[None]:
    """Run backbone and neck under these speed-ups. Heads, losses and decoding stay in fp32."""
    extract = detector.extract_feat

    def for_heads(features: Tensor) -> Tensor:
        features = features.float() if tuning.precision and features.is_floating_point() else features
        return features.contiguous() if tuning.layout and not tuning.head_layout else features

    def extract_tuned(images: Tensor, *others: Any, **options: Any) -> Any:
        if images.device.type == "cpu":
            keep_freed_memory()
        images = images.contiguous(memory_format=torch.channels_last if tuning.layout else torch.contiguous_format)
        dtype = half_type(images.device.type) if tuning.precision else None
        with torch.autocast(images.device.type, dtype) if dtype else nullcontext():
            features = extract(images, *others, **options)
        return apply_to(features, torch.is_tensor, for_heads)

    with patch.object(detector, "extract_feat", extract_tuned):
        yield


def converted_weights(detector: nn.Module, tuning: Tuning) -> nn.Module:
    """A copy that can only predict under `tuning`, with its weights as each pass would otherwise convert them."""
    converted = copy.deepcopy(detector)
    dtype = half_type(next(converted.parameters()).device.type) if tuning.precision else None
    for name, part in converted.named_children():
        of_features = name in ("backbone", "neck")
        for module in part.modules():
            if type(module) is nn.Conv2d and (tuning.layout if of_features else tuning.head_layout):
                module.to(memory_format=torch.channels_last)
            if dtype and of_features and isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                module.to(dtype)
    return converted


def varying_shapes() -> Any:
    """Suspend a config's `cudnn_benchmark`, which would time every algorithm anew for each size of image and batch."""
    return cudnn_tuning(False)


@contextmanager
def cudnn_tuning(wanted: bool) -> Iterator[None]:
    """Let cuDNN time its algorithms for new shapes, unless the run is to be deterministic."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = wanted and not torch.backends.cudnn.deterministic
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@torch.no_grad()
def fold_batch_norm(detector: nn.Module, probe: Tensor, with_head: bool = False) -> nn.Module:
    """A copy of an eval-mode detector with each BatchNorm of its features merged into the convolution before it.

    The pairs are found by watching `probe` flow, since the order of modules misleads for BatchNorms that
    follow a concatenation. A convolution whose output is also used elsewhere is folded wrongly, so compare the result.
    `with_head` also folds a dense `bbox_head`.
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

    kinds = nn.Conv2d, nn.BatchNorm2d, nn.SyncBatchNorm, _BatchNormXd  # the last is what MMEngine reverts SyncBN to
    names = {module: name for name, module in folded.named_modules() if type(module) in kinds}
    handles = [module.register_forward_hook(watch) for module in names]
    features = folded.extract_feat(probe)
    if with_head:
        folded.bbox_head(features)
    for handle in handles:
        handle.remove()
    for conv, norm in pairs:
        if calls[conv] == calls[norm] == 1:
            for old, new in ((conv, fuse_conv_bn_eval(conv, norm)), (norm, nn.Identity())):
                parent, _, child = names[old].rpartition(".")
                setattr(folded.get_submodule(parent), child, new)
    return folded
