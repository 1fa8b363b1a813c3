"""Any MMDetection or MMYOLO detector as a teacher, with the speed-ups that give its own answer."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_overlaps
from torch import nn

from mmssl.io.digest import digest, file_digest
from mmssl.io.records import Detections
from mmssl.mmconfig.loading import scope_of
from mmssl.mmconfig.model import portable
from mmssl.mmconfig.pipelines import inference_leaf, trains_on_mirror_images
from mmssl.models.agreement import LAYOUT_ERROR, PRECISION_ERROR, Trace, agreeing_tuning, close, trace
from mmssl.models.loading import load_detector
from mmssl.models.tuning import STOCK, Tuning, describe_speedups, fold_batch_norm, tuned_features, varying_shapes
from mmssl.teachers.base import Frame, Limits, TeacherSpec, View
from mmssl.teachers.pipeline import StockPipeline
from mmssl.teachers.resize import Input, Resizer, stock_input, view_wh


class _Tuned(NamedTuple):
    model: nn.Module
    tuning: Tuning
    folded: bool
    resizer: Resizer | None


class MMDetTeacher:
    """Each speed-up is tried on `example`, a real image, when the model is loaded."""

    def __init__(self, spec: TeacherSpec, limits: Limits, example: Frame, batch_size: int) -> None:
        assert spec.cfg is not None and spec.checkpoint is not None
        self.cfg, self.checkpoint, self.classes = spec.cfg, spec.checkpoint, spec.classes
        self.limits, self.example, self.batch_size = limits, example, batch_size
        self.resizes, self.mirrors = not self.cfg.get("one_view"), trains_on_mirror_images(self.cfg)
        self.pipeline = StockPipeline(self.cfg, self.classes, example)
        settings = portable([self.cfg.model, inference_leaf(self.cfg)["pipeline"], self.pipeline.prompts])
        self.digest = digest([file_digest(self.checkpoint), settings, limits])

    def zoom(self, size_wh: tuple[int, int], view: View) -> float:
        return math.sqrt(math.prod(view_wh(self.pipeline, size_wh, view)) / math.prod(size_wh))

    def describe(self) -> str:
        _, tuning, folded, resizer = self._tuned
        return describe_speedups({**tuning.describe(), "folding": folded, "our resizing": resizer is not None})

    def predict(self, frames: Sequence[Frame], views: Sequence[View]) -> list[list[Detections]]:
        model, tuning, _, resizer = self._tuned
        records = list(map(self.pipeline.load, frames))
        pixels = list(map(resizer.recolour, records)) if resizer else []
        found = []
        with torch.no_grad(), scope_of(self.cfg), tuned_features(model, tuning), varying_shapes():
            for view in views:
                if resizer and view != View():
                    inputs = [resizer.prepare(image, view) for image in pixels]
                else:
                    inputs = [stock_input(self.pipeline, record, view) for record in records]
                # An enlarged view gets smaller batches, so that it needs no more memory than the test size.
                growth = max(1, view.size**2) if isinstance(view.size, float) else 1
                found.append(_in_batches(model, inputs, math.ceil(self.batch_size / growth)))
        return [list(own) for own in zip(*found)]

    @cached_property
    def _tuned(self) -> _Tuned:
        model, record = (
            load_detector(self.cfg, self.checkpoint, **self.limits._asdict()),
            self.pipeline.load(self.example),
        )

        def predict(model: nn.Module) -> Detections:
            return _detect(model, [stock_input(self.pipeline, record, View())])[0]

        def precise_enough(ours: Trace) -> bool:
            return close(ours.features, stock.features, PRECISION_ERROR) and _finds(ours.result, stock.result)

        with scope_of(self.cfg), varying_shapes():
            stock, folded, resizer = trace(model, STOCK, lambda: predict(model)), False, None
            if stock.images is None:  # it has no features of its own to speed up
                return _Tuned(model, STOCK, False, None)
            # Whatever goes wrong on a faster path only rules that path out.
            with suppress(Exception):
                candidate = fold_batch_norm(model, stock.images)
                ours = trace(candidate, STOCK, lambda: predict(candidate))
                if close(ours.features, stock.features, LAYOUT_ERROR) and _finds(ours.result, stock.result):
                    model, stock, folded = candidate, ours, True
            with suppress(Exception), torch.no_grad():
                candidate = Resizer.of(self.pipeline, model, record, lambda item: _detect(model, [item]))
                resizer = candidate if self.resizes and candidate.shows_the_same(record) else None
            return _Tuned(model, agreeing_tuning(model, lambda: predict(model), stock, precise_enough), folded, resizer)


def _in_batches(model: nn.Module, inputs: list[Input], batch_size: int) -> list[Detections]:
    """Only inputs of one shape share a batch, so that no image's result depends on another's."""
    by_shape = defaultdict(list)
    for index, item in enumerate(inputs):
        by_shape[item.pixels.shape].append(index)
    found: dict[int, Detections] = {}
    for indices in by_shape.values():
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            found.update(zip(batch, _detect(model, [inputs[index] for index in batch])))
    return [found[index] for index in range(len(inputs))]


def _detect(model: nn.Module, inputs: list[Input]) -> list[Detections]:
    batch = dict(inputs=[item.pixels for item in inputs], data_samples=[item.sample for item in inputs])
    return [item.to_original(detections_of(result)) for item, result in zip(inputs, model.test_step(batch))]


def detections_of(result: DetDataSample) -> Detections:
    found = result.pred_instances
    boxes, scores, labels = (
        values.cpu().numpy() for values in (found.bboxes.float(), found.scores.float(), found.labels)
    )
    finite = np.isfinite(boxes).all(1) & np.isfinite(scores)  # sizes decoded with exp() can overflow
    return Detections(boxes, scores, labels.astype(np.int64))[finite]


def _finds(ours: Detections, stock: Detections) -> bool:
    """Whether the confident boxes of `stock` are among ours. Rounding may tip NMS the other way for one in twenty."""
    sure = stock[stock.scores >= max(0.2, stock.scores.max(initial=0) / 2)]
    overlaps = bbox_overlaps(torch.from_numpy(sure.boxes), torch.from_numpy(ours.boxes)).numpy()
    alike = (sure.labels[:, None] == ours.labels) & (np.abs(sure.scores[:, None] - ours.scores) < 0.02)
    return bool(((overlaps > 0.9) & alike).any(1).sum() >= 0.95 * len(sure))
