"""What the authors' code calls each tensor of our detectors."""

from collections.abc import Iterator

from mmdet.models.backbones.csp_darknet import Focus
from mmdet.models.layers.csp_layer import DarknetBottleneck
from mmyolo.models.layers import MaxPoolAndStrideConvBlock
from torch import nn

from mmssl.models.yolo.blocks import BackboneBlock, NeckBlock, PoolingBlock
from mmssl.models.yolo.variants import Variant

_CSP = {"entry": "cv1", "bypass": "cv2", "join.bn": "bn"}
# Our submodules and their names there. The children of other modules have the same names on both sides.
_CHILDREN: dict[type, dict[str, str]] = {
    Focus: {"conv.conv": "conv", "conv.bn": "bn"},
    DarknetBottleneck: {"conv1": "cv1", "conv2": "cv2"},
    BackboneBlock: {**_CSP, "bottlenecks": "m", "transition": "cv3", "exit": "cv4"},
    NeckBlock: {**_CSP, "bottlenecks": "m", "exit": "cv3"},
    PoolingBlock: {
        **_CSP,
        "before_pooling.0": "cv3",
        "before_pooling.1": "cv4",
        "after_pooling.0": "cv5",
        "after_pooling.1": "cv6",
        "exit": "cv7",
    },
    MaxPoolAndStrideConvBlock: {
        "stride_conv_branches.0": "cv1",
        "stride_conv_branches.1": "cv2",
        "maxpool_branches.1": "cv3",
    },
}


def head_name(variant: Variant) -> str:
    return f"model.{len(_layer_order(variant))}"


def upstream_names(detector: nn.Module, variant: Variant) -> dict[str, str]:
    """Map each key of the detector's state dict to the authors' key."""
    modules = {ours: f"model.{number}" for number, ours in enumerate(_layer_order(variant)) if ours}
    for level, layer in enumerate(detector.bbox_head.head_module.convs_pred):
        parts = {".0": "ia", ".1": "m", ".2": "im"} if isinstance(layer, nn.Sequential) else {"": "m"}
        for ours, theirs in parts.items():
            modules[f"bbox_head.head_module.convs_pred.{level}{ours}"] = f"{head_name(variant)}.{theirs}.{level}"
    return dict(pair for ours, theirs in modules.items() for pair in _pairs(detector.get_submodule(ours), ours, theirs))


def _layer_order(variant: Variant) -> list[str | None]:
    """Our modules in the order of the authors' layers, up to the head. None is a layer without weights."""
    levels = len(variant.strides)
    order: list[str | None] = [None, "backbone.stem"] if variant.family.reorg_stem else ["backbone.stem"]
    for stage in range(1, len(variant.widths) + 1):
        order += [f"backbone.stage{stage}.0", f"backbone.stage{stage}.1"]
    order.append(f"neck.reduce_layers.{levels - 1}")
    for step in range(levels - 1):
        lateral = f"neck.reduce_layers.{levels - 2 - step}"
        order += [f"neck.upsample_layers.{step}.0", None, lateral, None, f"neck.top_down_layers.{step}"]
    order.append("neck.out_layers.0")
    for step in range(levels - 1):
        order += [
            f"neck.downsample_layers.{step}",
            None,
            f"neck.bottom_up_layers.{step}",
            f"neck.out_layers.{step + 1}",
        ]
    return order


def _pairs(module: nn.Module, ours: str, theirs: str) -> Iterator[tuple[str, str]]:
    for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
        yield f"{ours}.{name}", f"{theirs}.{name}"
    children = _CHILDREN.get(type(module)) or {name: name for name, _ in module.named_children()}
    for our_child, their_child in children.items():
        yield from _pairs(module.get_submodule(our_child), f"{ours}.{our_child}", f"{theirs}.{their_child}")
