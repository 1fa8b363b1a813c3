"""The neck of all seven detectors."""

from collections.abc import Sequence
from typing import Any

from mmyolo.models.necks import YOLOv7PAFPN
from mmyolo.models.utils import make_round
from torch import Tensor, nn

from mmssl.models.yolo.blocks import NeckBlock, PoolingBlock, TorchDefaultInit, layer_settings, unit
from mmssl.models.yolo.recompute import run_checkpointed
from mmssl.models.yolo.variants import find_variant
from mmssl.registry import MODELS

_BLOCK_DEPTH = 3


@MODELS.register_module()
class CSPNeck(TorchDefaultInit, YOLOv7PAFPN):
    """A top-down and a bottom-up pass at half the backbone's widths. Its outputs have the shapes of its inputs.

    `arch`, `widen_factor`, `deepen_factor` and `with_cp` are as in `CSPBackbone`; the first two must equal the
    backbone's, and the last is True or False. `options` are `freeze_all` and `init_cfg`.
    """

    def __init__(
        self,
        arch: str,
        widen_factor: float = 1.0,
        deepen_factor: float = 1.0,
        with_cp: bool = False,
        norm_cfg: dict | None = None,
        act_cfg: dict | None = None,
        **options: Any,
    ) -> None:
        variant = find_variant(arch)
        self.with_cp = with_cp
        self._layer_settings = layer_settings(variant, norm_cfg, act_cfg)
        widths = variant.level_widths(widen_factor)  # Scaled here: the base class rounds unlike backbone and head.
        super().__init__(
            in_channels=widths,
            out_channels=[width // 2 for width in widths],
            block_cfg=dict(type=NeckBlock, depth=make_round(_BLOCK_DEPTH, deepen_factor)),
            use_maxpool_in_downsample=variant.two_path_downsampling,
            use_in_channels_in_downsample=True,
            upsample_feats_cat_first=False,
            **self._layer_settings,
            **options,
        )

    def build_reduce_layer(self, idx: int) -> nn.Module:
        if idx < len(self.in_channels) - 1:
            return super().build_reduce_layer(idx)
        return PoolingBlock(self.in_channels[idx], self.out_channels[idx], **self._layer_settings)

    def build_out_layer(self, idx: int) -> nn.Module:
        return unit(self.out_channels[idx], self.in_channels[idx], 3, **self._layer_settings)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        forward = super().forward
        return run_checkpointed(self, lambda *maps: forward(maps), *inputs) if self.with_cp else forward(inputs)
