"""A config's own test pipeline, run on one image as `inference_detector` runs it."""

from __future__ import annotations

import copy
from functools import lru_cache
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.datasets.transforms import LoadImageFromNDArray
from mmengine.config import Config
from mmengine.dataset import Compose

from mmssl.datasets.pseudo import class_prompts
from mmssl.mmconfig.loading import scope_of
from mmssl.mmconfig.pipelines import inference_leaf
from mmssl.teachers.base import Frame


class StockPipeline:
    """`example` is any real image. What the pipeline does with other sizes is found by giving it blank ones."""

    def __init__(self, cfg: Config, classes: tuple[str, ...], example: Frame) -> None:
        leaf = inference_leaf(cfg)
        self.settings = copy.deepcopy(leaf["pipeline"])
        self.prompts = class_prompts(classes, leaf.get("caption_prompt")) if leaf.get("return_classes") else {}
        with scope_of(cfg):
            self.loader, *self.steps = Compose(self.settings).transforms
        self._example = self.load(example)
        self.content_wh = lru_cache(maxsize=4096)(self._content_wh)

    def load(self, frame: Frame) -> dict[str, Any]:
        """The first step's result. A loader without options of its own is spared decoding the file again."""
        loader = self.loader
        record: dict[str, Any] = dict(self.prompts, img_id=0, img_path=frame.path, instances=[])
        plain = type(loader) is LoadImageFromFile and (loader.color_type, loader.imdecode_backend) == ("color", "cv2")
        if plain or isinstance(loader, LoadImageFromNDArray):
            return with_pixels(record, frame.pixels.astype(np.float32) if loader.to_float32 else frame.pixels)
        record = loader(record)
        return with_pixels(record, record["img"] if record["img"].shape[:2] == frame.pixels.shape[:2] else frame.pixels)

    def finish(self, record: dict[str, Any]) -> dict[str, Any]:
        """The `inputs` and `data_samples` of a loaded record."""
        return Compose(self.steps)(with_pixels(record, record["img"].copy()))

    def _content_wh(self, size_wh: tuple[int, int]) -> tuple[int, int]:
        """The size that an image has in the model's input, without padding."""
        like = self._example["img"]
        blank = with_pixels(self._example, np.zeros((size_wh[1], size_wh[0], *like.shape[2:]), like.dtype))
        factors = Compose(self.steps[:-1])(blank).get("scale_factor")
        width, height = np.multiply(size_wh, (1 if factors is None else np.resize(factors, 2))).round().clip(1).tolist()
        return int(width), int(height)


def with_pixels(record: dict[str, Any], pixels: np.ndarray) -> dict[str, Any]:
    shape = pixels.shape[:2]
    return dict(record, img=pixels, img_shape=shape, ori_shape=shape, height=shape[0], width=shape[1])
