"""The backbone of all seven detectors."""

from typing import Any

from mmdet.models.backbones.csp_darknet import Focus
from mmyolo.models.backbones import BaseBackbone
from mmyolo.models.layers import MaxPoolAndStrideConvBlock
from mmyolo.models.utils import make_divisible, make_round
from torch import Tensor, nn

from mmssl.errors import MmsslError
from mmssl.models.yolo.blocks import BackboneBlock, TorchDefaultInit, layer_settings, unit
from mmssl.models.yolo.recompute import Need, run_checkpointed
from mmssl.models.yolo.variants import find_variant
from mmssl.registry import MODELS


@MODELS.register_module()
class CSPBackbone(TorchDefaultInit, BaseBackbone):
    """A stem, then stages that each halve the resolution and apply a CSP block. Returns the maps from stride 8 on.

    Args:
        arch: A key of `VARIANTS`.
        widen_factor: Scales every width, rounding up to a multiple of 8.
        deepen_factor: Scales each stage's number of bottlenecks, which stays at least 1.
        with_cp: Compute the stem and each stage again in the backward pass, instead of keeping their activations.
            "auto" does so unless they fit easily in the GPU's memory.
        options: Those of MMYOLO's `BaseBackbone`, such as `frozen_stages`, `norm_eval` and `init_cfg`.
    """

    def __init__(
        self,
        arch: str,
        widen_factor: float = 1.0,
        deepen_factor: float = 1.0,
        with_cp: bool | str = False,
        norm_cfg: dict | None = None,
        act_cfg: dict | None = None,
        **options: Any,
    ) -> None:
        self.variant = variant = find_variant(arch)
        self.need = Need(with_cp)
        self._layer_settings = layer_settings(variant, norm_cfg, act_cfg)
        widths = (variant.stem_width, *variant.widths)
        super().__init__(
            arch_setting=list(zip(widths, widths[1:], variant.depths)),
            widen_factor=widen_factor,
            deepen_factor=deepen_factor,
            out_indices=tuple(range(len(widths)))[-len(variant.strides) :],
            **self._layer_settings,
            **options,
        )

    def build_stem_layer(self) -> nn.Module:
        build = Focus if self.variant.family.reorg_stem else unit
        width = make_divisible(self.variant.stem_width, self.widen_factor)
        return build(self.input_channels, width, kernel_size=3, **self._layer_settings)

    def build_stage_layer(self, stage_idx: int, setting: tuple[int, int, int]) -> list[nn.Module]:
        before, width = (make_divisible(channels, self.widen_factor) for channels in setting[:2])
        depth = make_round(setting[2], self.deepen_factor)
        layers = self._layer_settings
        if self.variant.two_path_downsampling:
            downsample = MaxPoolAndStrideConvBlock(before, width, use_in_channels_of_middle=True, **layers)
        else:
            downsample = unit(before, width, 3, stride=2, **layers)
        return [downsample, BackboneBlock(width, depth, self.variant.family.transition, **layers)]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        height, width = x.shape[-2:]
        stride = self.variant.strides[-1]
        if height % stride or width % stride:
            raise MmsslError(
                f"The model was given images of {width}x{height} pixels, but both sides must be multiples of its "
                f"largest stride, {stride}. Change the input size or the padding in the config."
            )
        return self.need.run(self, self._maps, x)

    def _maps(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = []
        for index, name in enumerate(self.layers):
            layer = getattr(self, name)
            x = run_checkpointed(layer, layer, x) if self.need.checkpoints else layer(x)
            if index in self.out_indices:
                maps.append(x)
        return tuple(maps)
