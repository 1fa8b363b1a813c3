"""The head of all seven detectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmyolo.models.dense_heads import YOLOv5Head
from torch import Tensor

from mmssl.errors import MmsslError
from mmssl.models.yolo.variants import Anchors, find_variant
from mmssl.registry import MODELS

# Each level's share of the objectness loss, by the number of levels.
_LEVEL_WEIGHTS = {3: [4.0, 1.0, 0.4], 4: [4.0, 1.0, 0.4, 0.1], 5: [4.0, 1.0, 0.5, 0.4, 0.1]}


@MODELS.register_module()
class CSPHead(YOLOv5Head):
    """YOLOv5's assigner, losses and decoding, with every setting that follows from the model derived in one place.

    The `loss_weight` of each loss is a base gain, for 3 levels and 80 classes. As in the authors' code, all three are
    multiplied by 3 / levels, the class loss also by classes / 80, and objectness also by 1.4 from 4 levels on.

    Args:
        arch: A key of `VARIANTS`. Like `widen_factor`, it must equal the backbone's.
        anchors: Per level from stride 8, equally many (width, height) pairs in input pixels. None gives the authors'.
        options: Those of MMYOLO's `YOLOv5Head`, such as `loss_cls`, `loss_bbox`, `loss_obj` and `obj_level_weights`.
    """

    def __init__(
        self, arch: str, num_classes: int, widen_factor: float = 1.0, anchors: Anchors | None = None, **options: Any
    ) -> None:
        variant = find_variant(arch)
        levels = len(variant.strides)
        anchors = variant.anchors if anchors is None else anchors
        _check_anchors(anchors, arch, levels)
        options.setdefault("obj_level_weights", _LEVEL_WEIGHTS[levels])
        super().__init__(
            head_module=dict(
                type=variant.family.head_module,
                num_classes=num_classes,
                in_channels=variant.level_widths(widen_factor),
                num_base_priors=len(anchors[0]),
                featmap_strides=variant.strides,
            ),
            prior_generator=dict(type="mmdet.YOLOAnchorGenerator", base_sizes=anchors, strides=variant.strides),
            bbox_coder=dict(type="mmyolo.YOLOv5BBoxCoder"),
            **options,
        )
        self.loss_bbox.loss_weight *= 3 / levels
        self.loss_cls.loss_weight *= 3 / levels * num_classes / 80
        self.loss_obj.loss_weight *= 3 / levels * (1.4 if levels >= 4 else 1.0)

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        """Class, box and objectness maps per level, in fp32 at least: half precision cannot place a box at 1536."""
        return tuple(
            [level.to(torch.promote_types(level.dtype, torch.float32)) for level in maps] for maps in super().forward(x)
        )

    def _convert_gt_to_norm_format(self, batch_gt_instances: Any, batch_img_metas: Sequence[dict]) -> Tensor:
        if isinstance(batch_gt_instances, Tensor):  # The base class would overwrite the batch's boxes.
            batch_gt_instances = batch_gt_instances.clone()
        return super()._convert_gt_to_norm_format(batch_gt_instances, batch_img_metas)


def _check_anchors(anchors: Anchors, arch: str, levels: int) -> None:
    try:
        sizes = np.array(anchors, dtype=float)
    except (TypeError, ValueError):
        sizes = np.empty(0)
    if sizes.ndim != 3 or sizes.shape[::2] != (levels, 2) or not (sizes > 0).all():
        raise MmsslError(
            f"The config's bbox_head.anchors are {anchors}, but {arch} needs {levels} levels, each with equally many "
            "positive (width, height) pairs. Mend them, or set None for the authors' anchors."
        )
