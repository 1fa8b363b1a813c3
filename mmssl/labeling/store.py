"""An ensemble's fused detections: a file per shard of the pool and number of views, each written whole.

They follow from what the teachers have stored, and are kept so that choosing images needs little memory.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from mmengine.dist import get_dist_info

from mmssl.errors import MmsslError
from mmssl.io.known import KnownImages
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Detections, PoolImage
from mmssl.labeling.arrays import Arrays, packed, read_arrays, unpacked, write_arrays
from mmssl.labeling.ensemble import IN_USE, Ensemble, ImagePredictions
from mmssl.progress import Progress
from mmssl.ranks import gather, stop_if_another_failed

# Gives a further source's detections for an image, with the source's weight.
StoredVotes = Callable[[PoolImage], tuple[Detections, float]]


def predictions(
    ensemble: Ensemble,
    pool: PoolIndex,
    jobs: Sequence[tuple[range, np.ndarray]],
    views_done: int,
    task: str,
    votes: Sequence[StoredVotes] = (),
    in_use: KnownImages | None = None,
) -> Iterator[list[ImagePredictions]]:
    """For each job, a shard with some of its indices, those images with their first passes stored and fused."""

    def begin(shard: range, indices: np.ndarray) -> list[ImagePredictions]:
        listed = pool.read(shard)
        images = [
            ImagePredictions(listed[index], int(pool.keys[index]), others=[vote(listed[index]) for vote in votes])
            for index in indices.tolist()
        ]
        ensemble.recall(images, views_done)
        return images

    for voter in ensemble.voters if jobs else ():
        voter.store.refresh()
    progress = Progress(task, sum(len(indices) for _, indices in jobs))
    finished = ensemble.run(chain.from_iterable(begin(*job) for job in jobs), views_done, in_use)
    for _, indices in jobs:
        images = []
        for image in islice(finished, len(indices)):
            images.append(image)
            progress.advance(1)
        ensemble.remember(images)
        yield images
        stop_if_another_failed()


class PredictionStore:
    """`views_done` counts the ensemble's passes that a fusion has had, up to all its `num_views`."""

    def __init__(self, folder: Path, pool: PoolIndex, num_classes: int, num_views: int) -> None:
        self.folder, self.pool, self.num_classes, self.num_views = folder, pool, num_classes, num_views
        self._inspected: set[int] = set()

    def file(self, views_done: int, shard: range) -> Path:
        return self.folder / f"views_{views_done}" / f"{shard.start:08d}.npz"

    def fill(
        self,
        ensemble: Ensemble,
        views_done: int,
        wanted: np.ndarray,
        task: str,
        votes: Sequence[StoredVotes] = (),
        in_use: KnownImages | None = None,
    ) -> None:
        """Fuse the wanted images that are missing. Each rank takes its own shards, then waits for all."""
        rank, world_size = get_dist_info()
        jobs = []
        for shard in self.pool.shards[rank::world_size]:
            missing = np.setdiff1d(
                np.flatnonzero(wanted[shard.start : shard.stop]) + shard.start, self._done(views_done, shard)
            )
            if len(missing):
                jobs.append((shard, missing))
        self._inspected.add(views_done)
        for (shard, missing), images in zip(
            jobs, predictions(ensemble, self.pool, jobs, views_done, task, votes, in_use)
        ):
            stored = read_arrays(self.file(views_done, shard))
            known = self._images(stored, shard) if stored else {}
            self.write(views_done, shard, dict(sorted((known | dict(zip(missing.tolist(), images))).items())))
        gather(None)

    def _done(self, views_done: int, shard: range) -> np.ndarray:
        """Each launch first reads a file whole, to find damage, and tries its unreadable images again."""
        again = views_done in self._inspected
        if (arrays := read_arrays(self.file(views_done, shard), *["indices"] * again)) is None:
            return np.zeros(0, np.int64)
        return arrays["indices"] if again else arrays["indices"][[r in ("", IN_USE) for r in _reasons(arrays)]]

    def write(self, views_done: int, shard: range, images: dict[int, ImagePredictions]) -> None:
        reasons = "\0".join(image.skipped for image in images.values()).encode(errors="backslashreplace")
        arrays: Arrays = {
            "indices": np.array(list(images), np.int64),
            "sizes": np.array([(0, 0) if image.skipped else image.size_wh for image in images.values()], np.int32),
            "dispute": np.array([image.dispute for image in images.values()], np.float32),
            "skipped": np.frombuffer(reasons, np.uint8),
            **packed([image.fused for image in images.values()]),
        }
        write_arrays(self.file(views_done, shard), arrays)

    def _stored(self, views_done: int, only: np.ndarray, *names: str) -> Iterator[tuple[range, Arrays]]:
        """The shards in which the mask has an image. All have been filled, perhaps by another node a moment ago."""
        for shard in self.pool.shards:
            if not only[shard.start : shard.stop].any():
                continue
            file = self.file(views_done, shard)
            for pause in (0.1, 1, 5, 30, None):
                arrays = read_arrays(file, *names and ("indices", *names))
                if arrays and only[arrays["indices"]].sum() == only[shard.start : shard.stop].sum():
                    yield shard, arrays
                    break
                if pause is None:
                    raise MmsslError(f"{file} is missing or damaged. All ranks must see the same work folder.")
                time.sleep(pause)
                os.makedirs(file.parent, exist_ok=True)
                os.utime(file.parent)  # NFS then forgets which files it has found missing

    def _images(self, arrays: Arrays, shard: range, only: np.ndarray | None = None) -> dict[int, ImagePredictions]:
        listed, reasons, indices = self.pool.read(shard), _reasons(arrays), arrays["indices"]
        rows = np.arange(len(indices)) if only is None else np.flatnonzero(only[indices])
        return {
            index: ImagePredictions(
                listed[index],
                size_wh=tuple(arrays["sizes"][row].tolist()),
                skipped=reasons[row],
                fused=fused,
                dispute=(float(arrays["dispute"][row, 0]), int(arrays["dispute"][row, 1])),
            )
            for row, index, fused in zip(rows, indices[rows].tolist(), unpacked(arrays, rows))
        }

    def images(self, only: np.ndarray) -> Iterator[ImagePredictions]:
        """Those of the mask, with all views, in the pool's order."""
        for shard, arrays in self._stored(self.num_views, only):
            yield from self._images(arrays, shard, only).values()

    def column(self, views_done: int, name: str, only: np.ndarray) -> Iterator[np.ndarray]:
        """A per-image array, shard by shard, for the images of the mask. `best` is the top score of each class."""
        for _, arrays in self._stored(
            views_done, only, *(("counts", "scores", "labels") if name == "best" else [name])
        ):
            if name == "best":
                arrays[name] = np.zeros((len(arrays["counts"]), self.num_classes), np.float32)
                rows = np.repeat(np.arange(len(arrays["counts"])), arrays["counts"])
                cells = (rows * self.num_classes + arrays["labels"])[order := arrays["scores"].argsort()]
                arrays[name].ravel()[cells] = arrays["scores"][order]  # the last, and so the highest, stays
            yield arrays[name][only[arrays["indices"]]]

    def fused_boxes(self, only: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The scores and labels of the mask's fused boxes, shard by shard."""
        for _, arrays in self._stored(self.num_views, only, "counts", "scores", "labels"):
            kept = np.repeat(only[arrays["indices"]], arrays["counts"])
            yield arrays["scores"][kept], arrays["labels"][kept]

    def skipped(self, views_done: int, only: np.ndarray) -> Iterator[tuple[str, str]]:
        """The name of each image that got no prediction, with the reason."""
        for shard, arrays in self._stored(views_done, only, "skipped"):
            if arrays["skipped"].any():
                listed, reasons = self.pool.read(shard), zip(arrays["indices"].tolist(), _reasons(arrays))
                yield from ((listed[index].file_name, reason) for index, reason in reasons if reason)


def _reasons(arrays: Arrays) -> list[str]:
    return arrays["skipped"].tobytes().decode().split("\0")
