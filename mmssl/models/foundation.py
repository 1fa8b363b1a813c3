"""A frozen vision transformer under a light head: a teacher whose mistakes differ from those of an ordinary detector.

The parts are in MMDetection's registry, since ours imports MMYOLO. `configs/teachers/dinov2.py` puts them together.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from mmdet.models.detectors import SingleStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.functional import pad

from mmssl.checkpoints.fetching import checkpoint_file
from mmssl.checkpoints.reading import read_checkpoint
from mmssl.errors import MmsslError
from mmssl.models.loading import misfits, plain_weights
from mmssl.models.tuning import half_type, keep_freed_memory


def _in_half(values: Tensor) -> torch.autocast | nullcontext:
    dtype = half_type(values.device.type)
    return torch.autocast(values.device.type, dtype) if dtype else nullcontext()


@MODELS.register_module()
class FrozenTransformer(BaseModule):
    """The normalised patch features after a third, two thirds and all of a timm model's blocks, joined."""

    def __init__(self, name: str, init_cfg: dict | None = None, **options: Any) -> None:
        super().__init__(init_cfg)
        try:
            import timm
        except ImportError as error:
            raise MmsslError('This teacher needs an extra. In a clone of mmssl, run: pip install ".[hf]"') from error
        self.name, self.model = name, timm.create_model(name, num_classes=0, dynamic_img_size=True, **options)
        self.model.requires_grad_(False).eval()
        self.blocks = [round(len(self.model.blocks) * third / 3) - 1 for third in (1, 2, 3)]
        self.channels = 3 * self.model.num_features

    def init_weights(self) -> None:
        if not self.init_cfg:
            return
        source = self.init_cfg["checkpoint"]
        try:
            weights = plain_weights(read_checkpoint(checkpoint_file(source)))
        except MmsslError as error:
            remedy = "Set model.backbone.init_cfg.checkpoint in this teacher's config, or take it out of `teachers`."
            raise MmsslError(f"{error} {remedy}") from error
        if misfits(self.model, weights):
            raise MmsslError(f"{source} does not hold the weights of timm's {self.name}.")
        self.model.load_state_dict(weights)

    def train(self, mode: bool = True) -> FrozenTransformer:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        if images.device.type == "cpu":
            keep_freed_memory()
        with _in_half(images):
            layers = self.model.forward_intermediates(images, self.blocks, norm=True, intermediates_only=True)
        return torch.cat(layers, 1).half().contiguous(memory_format=torch.channels_last)


@MODELS.register_module()
class PatchNeck(BaseModule):
    """Narrows patch features, gives them some context, and doubles their resolution."""

    def __init__(self, in_channels: int, channels: int, out_channels: int, dropout: float) -> None:
        super().__init__()

        def block(inputs: int, size: int, dilation: int = 1) -> nn.Module:
            convolution = nn.Conv2d(inputs, channels, size, padding=dilation * (size // 2), dilation=dilation)
            return nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.SiLU())

        self.narrow = nn.Sequential(nn.Dropout2d(dropout), block(in_channels, 1))
        self.context = nn.ModuleList([block(channels, 3), block(channels, 3, 2)])
        self.enlarge = nn.Sequential(nn.Conv2d(channels, 4 * out_channels, 1), nn.PixelShuffle(2), nn.SiLU())

    def forward(self, features: Tensor) -> tuple[Tensor]:
        dtype = half_type(features.device.type) or torch.float32
        with _in_half(features):
            features = self.narrow(features.to(dtype))
            for block in self.context:
                features = features + block(features)
            return (self.enlarge(features).float(),)


@MODELS.register_module()
class FoundationDetector(SingleStageDetector):
    """Training keeps up to `cache_mb` of the backbone's features, so that a repeated view costs only the head."""

    def __init__(self, backbone: dict, neck: dict, cache_mb: float = 2048, **others: object) -> None:
        super().__init__(backbone, **others)
        self.neck = MODELS.build(dict(neck, in_channels=self.backbone.channels))
        self._room, self._cache = cache_mb * 2**20, dict[tuple, Tensor]()

    def loss(self, batch_inputs: Tensor, batch_data_samples: Sequence[DetDataSample]) -> dict:
        """Each image passes the backbone alone, so that its features do not depend on its batch's padding."""
        shapes = (sample.pad_shape for sample in batch_data_samples)
        maps = [self._features(image[None, :, :height, :width]) for image, (height, width) in zip(batch_inputs, shapes)]
        rows, columns = (max(own.shape[axis] for own in maps) for axis in (2, 3))
        batch = torch.cat([pad(own, (0, columns - own.shape[3], 0, rows - own.shape[2])) for own in maps])
        return self.bbox_head.loss(self.neck(batch), batch_data_samples)

    def _features(self, image: Tensor) -> Tensor:
        key = image.shape, hashlib.sha1(image.sum(1).cpu().numpy(), usedforsecurity=False).digest()
        if (features := self._cache.get(key)) is None:
            features = self.backbone(image).cpu()
            if self._room >= (size := features.numel() * features.element_size()):
                self._cache[key], self._room = features, self._room - size
        return features.to(image.device)
