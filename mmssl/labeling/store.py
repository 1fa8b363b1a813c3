"""Stored predictions: a file per shard of the pool and number of views, each written whole."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from mmengine.dist import get_dist_info
from numpy.typing import ArrayLike

from mmssl.io.atomic import atomic_write
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Detections, PoolImage
from mmssl.labeling.ensemble import Ensemble, Outcome
from mmssl.progress import Progress
from mmssl.ranks import gather, stop_if_another_failed

# Gives a shard's detections by pool index, with the source's weight. An absent image gets no vote.
Source = Callable[[range, dict[int, PoolImage]], dict[int, tuple[Detections, float]]]
FUSED = -1  # in place of a view's index
SURVEY = 0  # in place of a level: all views, kept apart, so that ways to fuse them can be tried
_TYPES = {
    # One row an image.
    "indices": np.int64,
    "sizes": np.int32,
    "passes": np.int32,
    "dispute": np.float32,
    # Rows of (the image's row, view, number of boxes), which cut up the arrays below.
    "spans": np.int32,
    "boxes": np.float32,
    "scores": np.float32,
    "labels": np.int16,
}


class PredictionStore:
    """`level` is a number of views. Below the ensemble's full number, files keep the views for the levels above."""

    def __init__(self, folder: Path, pool: PoolIndex, num_classes: int, final: int) -> None:
        self.folder, self.pool, self.num_classes, self.final = folder, pool, num_classes, final

    def file(self, level: int, shard: range) -> Path:
        return self.folder / f"views_{level}" / f"{shard.start:08d}.npz"

    def fill(
        self,
        ensemble: Ensemble,
        level: int,
        wanted: np.ndarray,
        sources: list[Source],
        in_use: Container[str],
        task: str,
    ) -> None:
        """Predict for the wanted images that the level lacks. Each rank takes its own shards, then waits for all."""
        rank, world_size = get_dist_info()
        jobs = []
        for shard in self.pool.shards[rank::world_size]:
            missing = np.setdiff1d(
                np.flatnonzero(wanted[shard.start : shard.stop]) + shard.start, self._indices(level, shard)
            )
            if len(missing):
                jobs.append((shard, missing))
        progress = Progress(task, sum(len(missing) for _, missing in jobs))
        begun = chain.from_iterable(self._begin(level, shard, missing.tolist(), sources) for shard, missing in jobs)
        finished = ensemble.run(begun, self.final if level == SURVEY else level, in_use)
        for shard, missing in jobs:
            outcomes = self.read(level, shard)
            for index, outcome in zip(missing.tolist(), islice(finished, len(missing))):
                outcomes[index] = outcome
                progress.advance(1)
            self._write(level, shard, dict(sorted(outcomes.items())))
            stop_if_another_failed()
        gather(None)

    def _begin(self, level: int, shard: range, indices: list[int], sources: list[Source]) -> Iterator[Outcome]:
        images = self.pool.read(shard)
        lower = [self.read(below, shard) for below in range(SURVEY, level)]
        others = [source(shard, images) for source in sources]
        for index in indices:
            outcome = Outcome(images[index], others=[found[index] for found in others if index in found])
            for known in lower:
                if index in known:
                    outcome.views.update(known[index].views)
                    outcome.size_wh = known[index].size_wh
            yield outcome

    def _write(self, level: int, shard: range, outcomes: dict[int, Outcome]) -> None:
        spans, parts = [], []
        for row, outcome in enumerate(outcomes.values()):
            for view, found in {**(outcome.views if level < self.final else {}), FUSED: outcome.fused}.items():
                spans.append((row, view, len(found)))
                parts.append(found)
        self.save(
            level,
            shard,
            skipped=[outcome.skipped for outcome in outcomes.values()],
            indices=list(outcomes),
            sizes=[outcome.size_wh for outcome in outcomes.values()],
            passes=[outcome.passes for outcome in outcomes.values()],
            dispute=[outcome.dispute for outcome in outcomes.values()],
            spans=spans,
            **vars(Detections.join(parts)),
        )

    def save(self, level: int, shard: range, skipped: list[str], **columns: ArrayLike) -> None:
        """Write the arrays of `_TYPES`, and beside them each image's `best` fused score per class."""
        arrays = {name: np.asarray(columns[name], dtype) for name, dtype in _TYPES.items()}
        rows, views = (np.repeat(arrays["spans"][:, column], arrays["spans"][:, 2]) for column in (0, 1))
        best, fused = np.zeros((len(skipped), self.num_classes), np.float32), views == FUSED
        np.maximum.at(best, (rows[fused], arrays["labels"][fused]), arrays["scores"][fused])
        reasons = np.frombuffer("\0".join(skipped).encode(errors="replace"), np.uint8)
        with atomic_write(self.file(level, shard)) as file:
            np.savez(file, best=best, skipped=reasons, **arrays)  # type: ignore[arg-type]

    def _indices(self, level: int, shard: range) -> np.ndarray:
        return next(self._arrays(level, shard, "indices"), [np.zeros(0, np.int64)])[0]

    def _arrays(self, level: int, shard: range, *names: str) -> Iterator[list[np.ndarray]]:
        """One list of arrays, or none if the file is absent."""
        if (path := self.file(level, shard)).exists():
            with np.load(path) as file:
                arrays = [file[name] for name in names]
            yield arrays

    def read(self, level: int, shard: range, only: np.ndarray | None = None) -> dict[int, Outcome]:
        """A shard's outcomes by pool index: all that are stored, or those in the mask `only`."""
        names = "indices", "sizes", "skipped", "passes", "dispute", "spans", "boxes", "scores", "labels"
        outcomes = {}
        for indices, sizes, skipped, passes, dispute, spans, boxes, scores, labels in self._arrays(
            level, shard, *names
        ):
            images, reasons = self.pool.read(shard), skipped.tobytes().decode().split("\0")
            found, ends = Detections(boxes, scores, labels.astype(np.int64)), spans[:, 2].cumsum()
            rows = np.ones(len(indices), bool) if only is None else only[indices]
            for row, index in zip(np.flatnonzero(rows), indices[rows].tolist()):
                outcomes[index] = Outcome(
                    images[index],
                    size_wh=tuple(sizes[row].tolist()),
                    skipped=reasons[row],
                    passes=int(passes[row]),
                    dispute=(float(dispute[row, 0]), int(dispute[row, 1])),
                )
            for (row, view, count), end in zip(spans[rows[spans[:, 0]]].tolist(), ends[rows[spans[:, 0]]].tolist()):
                if view == FUSED:
                    outcomes[indices[row]].fused = found[end - count : end]
                else:
                    outcomes[indices[row]].views[view] = found[end - count : end]
        return outcomes

    def outcomes(self, only: np.ndarray, level: int | None = None) -> Iterator[Outcome]:
        """The images of the mask that have reached the level, by default the final one, in the pool's order."""
        for shard in self.pool.shards:
            if only[shard.start : shard.stop].any():
                yield from self.read(self.final if level is None else level, shard, only).values()

    def column(self, level: int, name: str, only: np.ndarray) -> Iterator[np.ndarray]:
        """A per-image array such as `best`, shard by shard, for the images of the mask."""
        for shard in self.pool.shards:
            if only[shard.start : shard.stop].any():
                for indices, values in self._arrays(level, shard, "indices", name):
                    yield values[only[indices]]

    def fused_boxes(self, only: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The scores and labels of the mask's fused boxes, shard by shard."""
        for shard in self.pool.shards:
            for indices, spans, scores, labels in self._arrays(
                self.final, shard, "indices", "spans", "scores", "labels"
            ):
                kept = np.repeat(only[indices[spans[:, 0]]], spans[:, 2])
                yield scores[kept], labels[kept]

    def skipped(self, level: int) -> Iterator[tuple[str, str]]:
        """The name of each image that got no prediction, with the reason."""
        for shard in self.pool.shards:
            for indices, text in self._arrays(level, shard, "indices", "skipped"):
                if text.any():
                    images, reasons = self.pool.read(shard), text.tobytes().decode().split("\0")
                    yield from ((images[i].file_name, reason) for i, reason in zip(indices.tolist(), reasons) if reason)
