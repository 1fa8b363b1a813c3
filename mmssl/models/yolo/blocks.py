"""The cross-stage partial (CSP) blocks that MMYOLO lacks. Their `layers` are a `norm_cfg` and an `act_cfg`."""

from typing import Any

import torch
from mmcv.cnn import ConvModule, build_activation_layer, build_norm_layer
from mmdet.models.layers.csp_layer import DarknetBottleneck
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmssl.models.yolo.variants import Variant
from mmssl.registry import MODELS

MODELS.register_module("Mish", module=nn.Mish)


def layer_settings(variant: Variant, norm_cfg: dict | None, act_cfg: dict | None) -> dict[str, Any]:
    """The user's normalisation and activation where given, and otherwise the authors'."""
    return {
        "norm_cfg": norm_cfg or dict(type="BN", momentum=0.03, eps=0.001),
        "act_cfg": act_cfg or dict(type=variant.family.activation, inplace=True),
    }


def unit(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, **layers: Any) -> ConvModule:
    """Convolution, normalisation and activation."""
    return ConvModule(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, **layers)


def _bare_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 1, bias=False)


def _bottlenecks(width: int, depth: int, shortcuts: bool, **layers: Any) -> nn.Sequential:
    return nn.Sequential(
        *(DarknetBottleneck(width, width, expansion=1.0, add_identity=shortcuts, **layers) for _ in range(depth))
    )


class TorchDefaultInit(BaseModule):
    """Starts convolutions from PyTorch's default weights, as the authors do, unless there is an `init_cfg`.

    `ConvModule`'s own start is about 2.4 times as wide.
    """

    def init_weights(self) -> None:
        reset = not self.is_init and not self.init_cfg
        super().init_weights()
        for module in self.modules():
            if reset and isinstance(module, nn.Conv2d):
                module.reset_parameters()


class Join(nn.Module):
    """Concatenates a block's paths, then normalises and activates both, even a path that has just been through that.

    As a module of its own, its BN follows no convolution, so `fuse_conv_bn` does not fold it into the bypass.
    """

    def __init__(self, channels: int, norm_cfg: dict, act_cfg: dict) -> None:
        super().__init__()
        self.bn = build_norm_layer(norm_cfg, channels)[1]
        self.activate = build_activation_layer(act_cfg)

    def forward(self, main: Tensor, bypass: Tensor) -> Tensor:
        return self.activate(self.bn(torch.cat([main, bypass], dim=1)))


class BackboneBlock(nn.Module):
    """Keeps the width. Both paths are half as wide and start from the input."""

    def __init__(self, channels: int, depth: int, transition: bool, **layers: Any) -> None:
        super().__init__()
        hidden = channels // 2
        self.entry = unit(channels, hidden, 1, **layers)
        self.bottlenecks = _bottlenecks(hidden, depth, shortcuts=True, **layers)
        self.transition = _bare_conv(hidden, hidden) if transition else nn.Identity()
        self.bypass = _bare_conv(channels, hidden)
        self.join = Join(channels, **layers)
        self.exit = unit(channels, channels, 1, **layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.exit(self.join(self.transition(self.bottlenecks(self.entry(x))), self.bypass(x)))


class NeckBlock(nn.Module):
    """Both paths are as wide as the output and start from the entry unit."""

    def __init__(self, in_channels: int, out_channels: int, depth: int, **layers: Any) -> None:
        super().__init__()
        self.entry = unit(in_channels, out_channels, 1, **layers)
        self.bottlenecks = _bottlenecks(out_channels, depth, shortcuts=False, **layers)
        self.bypass = _bare_conv(out_channels, out_channels)
        self.join = Join(2 * out_channels, **layers)
        self.exit = unit(2 * out_channels, out_channels, 1, **layers)

    def forward(self, x: Tensor) -> Tensor:
        x = self.entry(x)
        return self.exit(self.join(self.bottlenecks(x), self.bypass(x)))


class PoolingBlock(nn.Module):
    """SPP-CSP: the main path sees its map and that map's maxima over windows of 5, 9 and 13."""

    def __init__(self, in_channels: int, out_channels: int, **layers: Any) -> None:
        super().__init__()
        width = out_channels
        self.entry = unit(in_channels, width, 1, **layers)
        self.before_pooling = nn.Sequential(unit(width, width, 3, **layers), unit(width, width, 1, **layers))
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.after_pooling = nn.Sequential(unit(4 * width, width, 1, **layers), unit(width, width, 3, **layers))
        self.bypass = _bare_conv(in_channels, width)
        self.join = Join(2 * width, **layers)
        self.exit = unit(2 * width, width, 1, **layers)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.before_pooling(self.entry(x))]
        for _ in range(3):  # Each pass widens the window by 4.
            maps.append(self.pool(maps[-1]))
        return self.exit(self.join(self.after_pooling(torch.cat(maps, dim=1)), self.bypass(x)))
