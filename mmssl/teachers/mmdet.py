"""Any MMDetection or MMYOLO detector as a teacher, with the speed-ups that give its own answer."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch

from mmssl.io.digest import digest, file_digest
from mmssl.io.records import Detections
from mmssl.mmconfig.loading import scope_of
from mmssl.mmconfig.model import portable
from mmssl.mmconfig.pipelines import inference_leaf, trains_on_mirror_images
from mmssl.models.loading import load_detector
from mmssl.models.tuning import cudnn_tuning, tuned_features, varying_shapes
from mmssl.teachers.base import Frame, Limits, TeacherSpec, View
from mmssl.teachers.host import thread_count
from mmssl.teachers.pipeline import StockPipeline
from mmssl.teachers.resize import Input, stock_input, view_wh
from mmssl.teachers.sharing import FrozenStages
from mmssl.teachers.speedups import Tuned, stock_detections, tuned
from mmssl.teachers.speedups import detections_of as detections_of

_TUNED_SHAPES = 16  # cuDNN times its algorithms for seconds on each

Answer = Callable[[], Detections]


class _Answers(Sequence[Detections]):
    """A frame's views. Reading one waits for the device."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._answers = answers

    def __len__(self) -> int:
        return len(self._answers)

    def __getitem__(self, index: Any) -> Any:
        return _Answers(self._answers[index]) if isinstance(index, slice) else self._answers[index]()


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
        self._tuned_shapes: set[tuple[int, ...]] = set()

    def zoom(self, size_wh: tuple[int, int], view: View) -> float:
        return math.sqrt(math.prod(view_wh(self.pipeline, size_wh, view)) / math.prod(size_wh))

    def describe(self) -> str:
        return self._tuned.describe()

    def predict(self, frames: Sequence[Frame], views: Sequence[View]) -> list[Sequence[Detections]]:
        """With batched decoding, this returns as soon as the device has been given the work."""
        model, tuning, _, resizer, _ = self._tuned
        records, answers = list(map(self.pipeline.load, frames)), {}
        ours = [view for view in views if resizer and view != View()]
        with (
            torch.no_grad(),
            scope_of(self.cfg),
            tuned_features(model, tuning),
            ThreadPoolExecutor(thread_count()) as threads,
        ):
            spread = threads.map if len(frames) > 1 else map
            stock = {v: spread(partial(stock_input, self.pipeline, view=v), records) for v in views if v not in ours}
            if resizer and ours:
                images = list(map(resizer.upload, records, frames))
                for view in ours:
                    answers[view] = self._answers([resizer.prepare(image, view) for image in images], frames, view)
            for view, inputs in stock.items():
                answers[view] = self._answers(list(inputs), frames, view)
        return [_Answers([answers[view][index] for view in views]) for index in range(len(frames))]

    @cached_property
    def _tuned(self) -> Tuned:
        model = load_detector(self.cfg, self.checkpoint, **self.limits._asdict())
        with scope_of(self.cfg), varying_shapes():
            return tuned(model, self.pipeline, self.pipeline.load(self.example), self.resizes)

    @cached_property
    def _frozen(self) -> FrozenStages | None:
        model, tuning, _, resizer, _ = self._tuned
        parts = [self.cfg.model.get("backbone"), self.cfg.model.get("data_preprocessor"), self.pipeline.settings]
        return FrozenStages.of(model, [portable(parts), tuning.describe(), bool(resizer)])

    def _answers(self, inputs: list[Input], frames: Sequence[Frame], view: View) -> dict[int, Answer]:
        # An enlarged view gets smaller batches, so that it needs no more memory than the test size.
        growth = max(1, view.size**2) if isinstance(view.size, float) else 1
        batch_size, answers = math.ceil(self.batch_size / growth), dict[int, Answer]()
        for indices, alike in _batches(inputs, batch_size):
            shape = len(indices), *inputs[indices[0]].pixels.shape
            # cuDNN keeps its first choice for a shape, so whether one will recur is judged from this chunk.
            if len(indices) == batch_size and alike >= max(2, self.batch_size):
                self._tuned_shapes |= {shape} if len(self._tuned_shapes) < _TUNED_SHAPES else set()
            sharing = self._frozen.shared([frames[i] for i in indices], view.name) if self._frozen else nullcontext()
            with cudnn_tuning(shape in self._tuned_shapes), sharing:
                answers.update(zip(indices, self._queue([inputs[index] for index in indices])))
        return answers

    def _queue(self, batch: list[Input]) -> list[Answer]:
        if batched := self._tuned.batched:
            return [queued.detections for queued in batched.queue(batch)]
        found = stock_detections(self._tuned.model, batch)
        return [partial(found.__getitem__, index) for index in range(len(batch))]


def _batches(inputs: list[Input], size: int) -> Iterator[tuple[list[int], int]]:
    """Indices, and how many inputs have their shape. No image is padded to another's, which would change its result."""
    by_shape = defaultdict(list)
    for index, item in enumerate(inputs):
        by_shape[item.pixels.shape].append(index)
    for indices in by_shape.values():
        for start in range(0, len(indices), size):
            yield indices[start : start + size], len(indices)
