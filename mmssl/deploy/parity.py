"""Comparing an ONNX graph with the stock pipeline and detector.

OpenCV resizes in fixed point, and one grey level can tip NMS. So the graph's network input is held to the pipeline's,
and its boxes to those that the stock detector finds in that same input.
"""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import torch
from mmengine.config import ConfigDict
from torch import nn

from mmssl.errors import MmsslError
from mmssl.io.records import Detections
from mmssl.teachers.resize import Input
from mmssl.teachers.speedups import detections_of

GREY_LEVELS, SCORE_ERROR, BOX_ERROR = 2.01, 0.01, 0.002  # the last is a share of the image's long side
COMPARED, AGREEING = 50, 0.9  # rounding may tip NMS the other way for a few


def generated_image(height: int, width: int) -> np.ndarray:
    """Blocks of colour on a mottled ground, the same every time."""
    random = np.random.default_rng(0)
    image = cv2.resize(random.integers(0, 256, (24, 24, 3), np.uint8), (width, height))
    for top, left, tall, wide in (random.random((30, 4)) * [height, width, height / 4, width / 4]).astype(int):
        image[top : top + tall, left : left + wide] = random.integers(0, 256, 3)
    return image ^ random.integers(0, 16, image.shape, np.uint8)


@torch.no_grad()
def compare(session: Any, model: nn.Module, bgr: np.ndarray, stock: Input) -> int:
    """Raise unless they agree on this image, and return the number of boxes compared.

    A trained detector may see nothing in it, so they are also compared without a lowest score.
    """
    head, preprocessor, image = model.bbox_head, model.data_preprocessor, dict(image=bgr[..., ::-1].copy())
    where = f"on an image of {bgr.shape[1]} x {bgr.shape[0]} pixels. Nothing was written."
    *found, shown = session.run(None, image)
    batch, shown = preprocessor(dict(inputs=[stock.pixels], data_samples=[stock.sample])), torch.from_numpy(shown)
    allowed = GREY_LEVELS / getattr(preprocessor, "std", 1)
    if shown.shape != batch["inputs"].shape or not ((shown - batch["inputs"]).abs() <= allowed).all():
        raise MmsslError(f"The ONNX graph resizes, pads or normalises otherwise than the test pipeline, {where}")
    maps, compared = head(model.extract_feat(shown)), 0
    unlimited = session.run(None, dict(image, floor=np.zeros(1, np.float32)))[:3]
    for outputs, settings in ((found, head.test_cfg), (unlimited, ConfigDict(head.test_cfg, score_thr=0))):
        (stock.sample.pred_instances,) = head.predict_by_feat(
            *maps, batch_img_metas=[stock.sample.metainfo], cfg=settings, rescale=True
        )
        ours, theirs = Detections(*outputs), stock.to_original(detections_of(stock.sample))
        shared = np.concatenate([_among(*pair, max(bgr.shape)) for pair in ((ours, theirs), (theirs, ours))])
        if shared.sum() < AGREEING * len(shared):
            raise MmsslError(f"The ONNX graph and PyTorch share only {shared.mean():.0%} of their best boxes, {where}")
        compared = len(shared) // 2
    return compared


def _among(some: Detections, others: Detections, side: int) -> np.ndarray:
    """For each of the best of `some`, whether `others` have it too. Among equal scores, either choice is right."""
    some = some[np.isclose(some.scores[:, None], some.scores, 1e-5, 0).sum(1) == 1][:COMPARED]
    near = np.abs(some.boxes[:, None] - others.boxes).max(2) <= BOX_ERROR * side
    alike = np.isclose(some.scores[:, None], others.scores, SCORE_ERROR, 1e-6)
    return (near & alike & (some.labels[:, None] == others.labels)).any(1)
