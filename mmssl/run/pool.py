"""Listing a run's pool, without the images and groups that it must not hold."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from zlib import adler32, crc32

import numpy as np

from mmssl.errors import MmsslError
from mmssl.frames import Frames
from mmssl.io.ids import UniqueIds
from mmssl.io.pool import is_media, iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import PoolImage
from mmssl.labeling.arrays import read_arrays, write_arrays
from mmssl.plan import RunOptions
from mmssl.run.data import RunData

Sources = dict[str, str | None]  # each with the folder of its images, if it needs one


def sources_of(unlabeled: str | list[str] | None, image_dir: str | None) -> Sources:
    """With paths that hold from any working folder."""
    paths = [unlabeled] if isinstance(unlabeled, str) else unlabeled or []
    return {
        os.path.abspath(os.path.join(image_dir or "", path) if is_media(path) else path): (
            image_dir and os.path.abspath(image_dir)
        )
        for path in paths
    }


def _listed(options: RunOptions, earlier: Sources) -> Iterator[PoolImage]:
    """A run that continues another has that one's pool first, and each file once."""
    if not earlier:
        yield from iter_pool(options.unlabeled or (), options.image_dir)
        return
    ids, seen = UniqueIds(), set[str]()
    for source, image_dir in (earlier | sources_of(options.unlabeled, options.image_dir)).items():
        for image in iter_pool(source, image_dir):
            if image.path not in seen:
                seen.add(image.path)
                yield image._replace(id=ids.take(image.id))


def index_pool(
    options: RunOptions, data: RunData, folder: Path, earlier: Sources | None = None
) -> tuple[PoolIndex, list[str]]:
    """The pool, and notes on what was left out. Copies are found later, when images are decoded."""
    source, left_out = options.unlabeled or list(earlier or ()), Counter[str]()
    reserved = [image for part in (data.holdout, data.test) if part for image in part.images]
    is_reserved, frames = data.grouping.shares_with(reserved), Frames(folder, options.video_fps)

    def usable() -> Iterator[PoolImage]:
        left_out.clear()
        for image in frames.expand(_listed(options, earlier or {})):
            if image.path in data.in_use.paths:
                left_out["are labelled, hold-out or test images"] += 1
            elif is_reserved(image):
                left_out["share a group with the hold-out or test set"] += 1
            else:
                yield image

    images = compress(usable(), _choose(usable(), options.max_pool, folder)) if options.max_pool else usable()
    pool = PoolIndex.build(images, folder, lambda image: data.grouping(image) or image.fields.get("video_file"))
    notes = frames.notes + [f"{count} pool images {reason}, and are left out." for reason, count in left_out.items()]
    require_images(pool, f"The pool {source}", notes)
    if not pool.groups.any() and any(map(data.grouping, reserved)):
        notes.append(
            "No pool image names its group, so of a hold-out or test group only copies are kept from training. "
            "Give group_pattern, or a COCO file as the pool, to keep all its frames out."
        )
    return pool, notes


def _choose(images: Iterator[PoolImage], most: int, folder: Path) -> np.ndarray:
    """A mask of a random choice, which is remembered by name, so that added images displace none."""
    names = (os.fsencode(image.file_name) for image in images)
    keys, file = (
        np.fromiter((crc32(name) << 31 ^ adler32(name) for name in names), np.int64),
        folder / f"max_{most}.npz",
    )
    chosen = np.isin(keys, (read_arrays(file) or {}).get("keys", []))
    chosen[np.flatnonzero(chosen)[most:]] = False
    if missing := min(most, len(keys)) - chosen.sum():
        free = np.flatnonzero(~chosen)
        chosen[free[np.random.default_rng(0).choice(len(free), missing, replace=False)]] = True
        write_arrays(file, {"keys": keys[chosen]})
    return chosen


def require_images(pool: PoolIndex, what: str, notes: list[str] | None = None) -> None:
    """Catch an empty pool or a wrong image folder now, and not after the teachers have trained."""
    if not len(pool):
        raise MmsslError(" ".join([f"{what} has no usable image.", *(notes or [])]))
    if not any(map(os.path.isfile, tried := some_paths(pool))):
        raise MmsslError(
            f"{what} lists images that do not exist, such as {tried[0]}. Name their folder with image_dir."
        )


def some_paths(pool: PoolIndex) -> list[str]:
    """From all over the pool."""
    return [
        image.path for shard in pool.shards[:: max(1, len(pool.shards) // 8)] for image in pool.read(shard).values()
    ]
