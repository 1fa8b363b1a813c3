"""Trying a teacher's speed-ups on a real image, beside its own `test_step`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_overlaps
from torch import nn

from mmssl.compat.config_tree import dicts_in
from mmssl.io.records import Detections
from mmssl.models.agreement import LAYOUT_ERROR, PRECISION_ERROR, Trace, agreeing_tuning, close, trace
from mmssl.models.dense import is_dense
from mmssl.models.tuning import STOCK, Tuning, converted_weights, describe_speedups, fold_batch_norm
from mmssl.teachers.base import View
from mmssl.teachers.batched import BatchedDetector
from mmssl.teachers.pipeline import StockPipeline
from mmssl.teachers.resize import Input, Resizer, stock_input

_COMPARED = 100


class Tuned(NamedTuple):
    model: nn.Module
    tuning: Tuning = STOCK
    folded: bool = False
    resizer: Resizer | None = None
    batched: BatchedDetector | None = None

    def describe(self) -> str:
        others = {"folding": self.folded, "our resizing": bool(self.resizer), "batched decoding": bool(self.batched)}
        return describe_speedups(self.tuning.describe() | others)


def stock_detections(model: nn.Module, inputs: Sequence[Input]) -> list[Detections]:
    batch = dict(inputs=[item.pixels for item in inputs], data_samples=[item.sample for item in inputs])
    return [item.to_original(detections_of(result)) for item, result in zip(inputs, model.test_step(batch))]


def detections_of(result: DetDataSample) -> Detections:
    found = result.pred_instances
    boxes, scores, labels = (
        values.cpu().numpy() for values in (found.bboxes.float(), found.scores.float(), found.labels)
    )
    finite = np.isfinite(boxes).all(1) & np.isfinite(scores)  # sizes decoded with exp() can overflow
    return Detections(boxes, scores, labels.astype(np.int64))[finite]


def tuned(model: nn.Module, pipeline: StockPipeline, record: dict[str, Any], resizes: bool) -> Tuned:
    """With the speed-ups that give the model's own answer on a loaded record. An error only rules its path out."""

    def shown() -> list[Input]:
        return [stock_input(pipeline, record, View())]

    def traced(model: nn.Module, job: Callable[[nn.Module], Any], tuning: Tuning = STOCK) -> Trace:
        return trace(model, tuning, lambda: job(model))

    def boxes(model: nn.Module) -> Detections:
        with _without_floor(model) if blind else nullcontext():
            return stock_detections(model, shown())[0]

    def both(model: nn.Module) -> tuple[Detections, Detections]:
        with _without_floor(model) if blind else nullcontext():
            (queued,) = BatchedDetector(model).queue(shown())
            return queued.detections(), queued.candidates()

    def candidates(model: nn.Module) -> Detections:
        return both(model)[1]

    def agrees(ours: Trace, error: float | None = None) -> bool:
        # Where the answer itself is compared before NMS, the features need only be near.
        error = error or PRECISION_ERROR * (2 if dense else 1)
        near = not ours.failed and close(ours.features, stock.features, error)
        return near and _finds(ours.result, wanted, PRECISION_ERROR * dense)

    blind, folded, resizer, dense = False, False, None, False
    stock = traced(model, boxes)
    if stock.images is None:  # it has no features of its own to speed up
        return Tuned(model)
    if blind := not len(stock.result):  # an answer without boxes would agree with anything
        with suppress(Exception):
            stock = traced(model, boxes)
    job, wanted = boxes, stock.result[stock.result.scores >= stock.result.scores.max(initial=0) / 2][:_COMPARED]
    with suppress(Exception):
        if is_dense(model):
            ours = traced(model, both)
            found, before_nms = ours.result
            if close(ours.features, stock.features, LAYOUT_ERROR) and _same(found, stock.result):
                # Rounding tips NMS either way by chance, so the other speed-ups are judged before it.
                dense, job, stock = True, candidates, ours
                before_nms = before_nms[(before_nms.boxes[:, 2:] > before_nms.boxes[:, :2]).all(1)]
                wanted = before_nms[: min(_COMPARED, (len(before_nms) + 1) // 2)]
    with suppress(Exception):
        candidate = fold_batch_norm(model, stock.images, with_head=dense)
        if agrees(ours := traced(candidate, job), LAYOUT_ERROR):
            model, stock, folded = candidate, ours, True
    with suppress(Exception), torch.no_grad():
        if resizes:
            tried = Resizer.of(pipeline, model, record, lambda item: stock_detections(model, [item]))
            resizer = tried if tried.shows_the_same(record) else None
    tuning = agreeing_tuning(model, lambda: job(model), stock, agrees)
    with suppress(Exception):
        if tuning != STOCK and agrees(traced(candidate := converted_weights(model, tuning), job, tuning)):
            model = candidate
    return Tuned(model, tuning, folded, resizer, BatchedDetector(model) if dense else None)


@contextmanager
def _without_floor(model: nn.Module) -> Iterator[None]:
    """Let a model give its best boxes, however low they score."""
    with ExitStack() as stack:
        for settings in list(dicts_in([getattr(module, "test_cfg", None) for module in model.modules()])):
            if "score_thr" in settings:
                few = dict(nms_pre=min(settings["nms_pre"], 1000)) if "nms_pre" in settings else {}
                stack.enter_context(patch.dict(settings, score_thr=0, **few))
        yield


def _same(ours: Detections, stock: Detections) -> bool:
    alike = _finds(ours, stock[:_COMPARED]) and _finds(stock, ours[:_COMPARED])
    return alike and abs(len(ours) - len(stock)) <= 0.05 * len(stock)


def _finds(ours: Detections, wanted: Detections, score_share: float = 0) -> bool:
    """Whether 95% of the wanted boxes are among ours.

    A score may be off by 0.02, or by a fifth of the best if that is less, and in any case by `score_share` of itself.
    """
    overlaps = bbox_overlaps(torch.from_numpy(wanted.boxes), torch.from_numpy(ours.boxes)).numpy()
    room = np.maximum(min(0.02, wanted.scores.max(initial=0) / 5), score_share * wanted.scores)[:, None]
    alike = (wanted.labels[:, None] == ours.labels) & (np.abs(wanted.scores[:, None] - ours.scores) <= room)
    return bool(((overlaps > 0.9) & alike).any(1).sum() >= 0.95 * len(wanted) > 0)
