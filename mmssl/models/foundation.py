"""A frozen vision transformer under a light head: a teacher whose mistakes differ from those of an ordinary detector.

The parts are in MMDetection's registry, since ours imports MMYOLO. `configs/teachers/dinov2.py` puts them together.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models.detectors import BaseDetector, SingleStageDetector
from mmdet.models.utils import filter_scores_and_topk
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import get_box_tensor
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import batched_nms

from mmssl.checkpoints.fetching import checkpoint_file
from mmssl.checkpoints.reading import read_checkpoint
from mmssl.errors import MmsslError
from mmssl.models.loading import misfits, plain_weights
from mmssl.models.patch_head import Cells, PatchHead, in_half
from mmssl.models.tuning import half_type, keep_freed_memory

_SMALL_WEIGHTS = "timm/vit_small_patch14_dinov2.lvd142m"
_TURN_OFF = "To do without this teacher, set train_cfg.foundation=False."


@MODELS.register_module()
class FrozenTransformer(BaseModule):
    """The normalised patch features after a third, two thirds and all of a timm model's blocks, joined."""

    def __init__(self, name: str, init_cfg: dict | None = None, **options: Any) -> None:
        super().__init__(init_cfg)
        try:
            import timm
        except ImportError as error:
            raise MmsslError(f"The foundation teacher needs timm. Run: pip install timm. {_TURN_OFF}") from error
        self.name, self.model = name, timm.create_model(name, num_classes=0, dynamic_img_size=True, **options)
        self.model.requires_grad_(False).eval()
        self.blocks = [round(len(self.model.blocks) * third / 3) - 1 for third in (1, 2, 3)]
        self.channels, self.patch = 3 * self.model.num_features, self.model.patch_embed.patch_size[0]

    def init_weights(self) -> None:
        if not self.init_cfg:
            return
        source = self.init_cfg["checkpoint"]
        try:
            weights = plain_weights(read_checkpoint(checkpoint_file(source)))
        except MmsslError as error:
            remedy = "Set train_cfg.foundation to a copy of https://huggingface.co/{}/resolve/main/model.safetensors."
            raise MmsslError(f"{error} {remedy.format(_SMALL_WEIGHTS)} {_TURN_OFF}") from error
        if misfits(self.model, weights):
            raise MmsslError(f"{source} does not hold the weights of timm's {self.name}.")
        self.model.load_state_dict(weights)

    def train(self, mode: bool = True) -> FrozenTransformer:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        if images.device.type == "cpu":
            keep_freed_memory()
        for block in self.model.blocks:  # a CPU's fused attention is the slower one in 16 bits
            block.attn.fused_attn = images.device.type != "cpu" or not half_type("cpu")
        with in_half(images):
            layers = self.model.forward_intermediates(images, self.blocks, norm=True, intermediates_only=True)
        return torch.cat(layers, 1).half().contiguous(memory_format=torch.channels_last)


@MODELS.register_module()
class FoundationDetector(SingleStageDetector):
    """Trains on a random square of each image's features, with sides of `crop_size` patches.

    It keeps up to `cache_mb` of the backbone's features, so that a repeated view costs only the head.
    """

    def __init__(
        self, backbone: dict, head: dict, test_cfg: dict, crop_size: int, cache_mb: float = 2048, **base: Any
    ) -> None:
        BaseDetector.__init__(self, **base)
        self.backbone = MODELS.build(backbone)
        self.head = PatchHead(self.backbone.channels, self.backbone.patch, **head)
        self.test_cfg, self.crop_size = test_cfg, crop_size
        self._room, self._cache = cache_mb * 2**20, dict[tuple, Tensor]()

    def loss(self, batch_inputs: Tensor, batch_data_samples: Sequence[DetDataSample]) -> dict:
        """Each image passes the backbone alone, so that its features do not depend on its batch's padding."""
        crops = []
        for image, sample in zip(batch_inputs, batch_data_samples):
            features = self._features(image[None, :, : sample.pad_shape[0], : sample.pad_shape[1]])
            crops.append(self._crop(features, sample))
        maps, boxes, labels, ignored = zip(*crops)
        return self.head.loss(torch.cat(maps), _padded(boxes, 0), _padded(labels, -1), _padded(ignored, 0))

    def _features(self, image: Tensor) -> Tensor:
        key = image.shape, hashlib.sha1(image.sum(1).cpu().numpy(), usedforsecurity=False).digest()
        if (features := self._cache.get(key)) is None:
            features = self.backbone(image).cpu()
            if self._room >= (size := features.numel() * features.element_size()):
                self._cache[key], self._room = features, self._room - size
        return features.to(image.device)

    def _crop(self, features: Tensor, sample: DetDataSample) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A square of features with its boxes, their labels, and the ignored boxes. Half are laid over some box."""
        patch, size = self.backbone.patch, self.crop_size
        whole, labels = get_box_tensor(sample.gt_instances.bboxes), sample.gt_instances.labels
        room = np.maximum(np.array(features.shape[:1:-1]) - size, 0)
        corner = np.random.randint(room + 1)
        if len(whole) and np.random.rand() < 0.5:
            centre = np.reshape(whole[np.random.randint(len(whole))].tolist(), (2, 2)).mean(0) / patch
            corner = (centre - size * np.random.uniform(0.2, 0.8, 2)).clip(0, room).astype(int)
        x, y = corner.tolist()
        crop, shift = features[:, :, y : y + size, x : x + size], whole.new_tensor([x, y, x, y]) * patch
        boxes = (whole - shift).clamp(0, size * patch)
        area = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        kept = area > 0.25 * (whole[:, 2:] - whole[:, :2]).prod(1).clamp(max=(size * patch) ** 2)
        ignored = get_box_tensor(sample.ignored_instances.bboxes) - shift
        return pad(crop, (0, size - crop.shape[3], 0, size - crop.shape[2])), boxes[kept], labels[kept], ignored

    def predict(self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True) -> SampleList:
        cells, settings, results = self._forward(batch_inputs), self.test_cfg, []
        for logits, boxes, sample in zip(cells.logits, cells.boxes, batch_data_samples):
            height, width = sample.img_shape
            within = (cells.centres < cells.centres.new_tensor([width, height])).all(1, keepdim=True)
            scores = logits.sigmoid() * within
            scores, labels, places, _ = filter_scores_and_topk(scores, settings["score_thr"], settings["nms_pre"])
            boxes = boxes[places].clamp(min=0).minimum(boxes.new_tensor([width, height] * 2))
            found = InstanceData(bboxes=boxes, scores=scores, labels=labels)
            if rescale:
                found.bboxes = boxes / boxes.new_tensor(list(sample.scale_factor) * 2)
            kept = batched_nms(boxes, scores, labels, settings["nms"]["iou_threshold"])
            results.append(found[kept[: settings["max_per_img"]]])
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList | None = None) -> Cells:
        return self.head(self.extract_feat(batch_inputs))


def _padded(parts: Sequence[Tensor], value: int) -> Tensor:
    """As one tensor, with room for at least one row each."""
    return pad_sequence([*parts, parts[0].new_zeros(1, *parts[0].shape[1:])], True, value)[:-1]
