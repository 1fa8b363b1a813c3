"""How fast each kind of stage runs on this machine, as its rehearsal measures it."""

from __future__ import annotations

import inspect
import math
import os
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.runner import Runner

from mmssl.compat.runner import unwrap
from mmssl.plan import Stage
from mmssl.ranks import on_first_rank
from mmssl.run.setup import RunSetup

TIMED_SECONDS, LONGEST_STEP = 4.0, 10.0  # a batch that would take longer is timed in part
TIMED_SHARE, VIEW_DRAWS = 0.02, 24


@dataclass
class FeatureCache:
    """A detector that keeps its frozen backbone's features for `room` views, and takes `seconds` to make one.

    The pipeline shows each image in `views` ways, or in countless ones if that is None.
    """

    seconds: float
    room: float
    views: int | None

    def passes(self, samples: int, images: int) -> float:
        """How many of so many samples go through the backbone."""
        if self.views is None:
            return samples
        distinct = self.views * images
        if (seen := distinct * -math.expm1(-samples / distinct)) <= self.room:
            return seen
        filling = -distinct * math.log1p(-self.room / distinct)
        return self.room + (samples - filling) * (1 - self.room / distinct)


@dataclass
class Pace:
    """In seconds: a `step` without its `cache`'s backbone, `scoring` an image, and `labeling` one at all its `views`.

    `overhead` is that of starting and ending a stage. `weights` and `checkpoint` are files' sizes.
    """

    step: float = 0
    cache: FeatureCache | None = None
    overhead: float = 0
    scoring: float = 0
    labeling: float = 0
    views: int = 1
    weights: int = 0
    checkpoint: int = 0


Paces = dict[Hashable, Pace]


def kind_of(setup: RunSetup, stage: Stage) -> Hashable:
    """Stages of one kind differ only in their images and their length."""
    spec = setup.spec(stage)
    return "round" if stage.start else (spec.name, id(spec.cfg), spec.checkpoint)


def now() -> float:
    """Once the device has done what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.monotonic()


def time_steps(runner: Runner, step: Callable[[Any], None], pace: Pace, small: int, workers: int) -> None:
    """Take a few seconds' steps, or a fiftieth of the stage if that is less, with a loader that has no `workers` now.

    A batch of `small` is known to fit. The first rank decides for all, since they step together.
    """
    loader, full = runner.train_dataloader, runner.cfg.train_dataloader.get("batch_size", 1)
    passes: list[tuple[float, int]] = []

    def timed(size: int) -> tuple[float, float]:
        loader.batch_sampler.batch_size, known, start = size, len(passes), now()
        batch = next(iter(loader))
        loaded = now()
        step(batch)
        return loaded - start, now() - loaded - sum(seconds for seconds, _ in passes[known:])

    room = _cache_bytes(runner)
    with _watching(unwrap(runner.model).backbone if room else None, passes):
        probe = sum(timed(small)) if small < full else 0
        size = on_first_rank(lambda: int(np.clip(small * LONGEST_STEP / max(probe, 1e-6), small, full)))
        first = timed(size)
        count = on_first_rank(lambda: int(min(TIMED_SHARE * runner.max_iters, max(2, TIMED_SECONDS / sum(first)))))
        loading, stepping = np.mean([timed(size) for _ in range(count)] or [first], 0) * full / size
    pace.step = max(stepping, loading / min(workers, os.cpu_count() or 1)) if workers else loading + stepping
    if passes:
        seconds, sizes = np.mean(passes, 0)
        pace.cache = FeatureCache(seconds, room / sizes, _count_views(loader.dataset))


def _cache_bytes(runner: Runner) -> float:
    """A detector says that it keeps its backbone's features by having the setting `cache_mb`."""
    setting = inspect.signature(type(unwrap(runner.model))).parameters.get("cache_mb")
    return runner.cfg.model.get("cache_mb", setting.default) * 2**20 if setting else 0


@contextmanager
def _watching(backbone: torch.nn.Module | None, passes: list[tuple[float, int]]) -> Iterator[None]:
    """Gathers the seconds and the output's bytes of each image that goes through it."""
    starts: list[float] = []

    def done(module: torch.nn.Module, inputs: tuple, output: Any) -> None:
        size = sum(part.numel() * part.element_size() for part in ([output] if torch.is_tensor(output) else output))
        count = len(inputs[0])
        passes.extend([((now() - starts.pop()) / count, size // count)] * count)

    hooks = []
    if backbone is not None:
        hooks = [
            backbone.register_forward_pre_hook(lambda *_: starts.append(now())),
            backbone.register_forward_hook(done),
        ]
    yield
    for hook in hooks:
        hook.remove()


def _count_views(dataset: Any) -> int | None:
    views = len({hash(np.asarray(dataset[0]["inputs"]).tobytes()) for _ in range(VIEW_DRAWS)})
    return views if views < VIEW_DRAWS else None
