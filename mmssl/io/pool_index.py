"""A pool listed once into a file, so that any rank can read any shard of it without holding the rest."""

from __future__ import annotations

import hashlib
import os
import uuid
from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from mmssl.io.atomic import atomic_write
from mmssl.io.digest import file_digest, image_key
from mmssl.io.paths import path_from_text, path_text
from mmssl.io.records import PoolImage

_BLOCK = 8  # lines between two remembered offsets
_SIZED = 50_000  # file sizes enter the digest for this many images, and for every thousandth after them


@dataclass
class PoolIndex:
    """`groups` holds a number per image, 0 for none, and `keys` its `image_key` once the pool is `keyed`.

    `digest` changes with the images' ids, names and lengths, but not with their folder.
    """

    file: Path
    offsets: np.ndarray
    groups: np.ndarray
    digest: str
    keys: np.ndarray

    @staticmethod
    def build(
        images: Iterable[PoolImage], folder: Path, group_of: Callable[[PoolImage], str | None] = lambda image: None
    ) -> PoolIndex:
        """The file is named after its content, so that no launch changes the one that another is reading."""
        offsets, groups, content = array("q"), array("q"), hashlib.sha256()
        encode, draft = msgspec.json.Encoder().encode, folder / f".list.{uuid.uuid4().hex[:8]}.partial"
        with atomic_write(draft) as out:
            for index, image in enumerate(images):
                if index % _BLOCK == 0:
                    offsets.append(out.tell())
                path = path_text(image.path)
                out.write(encode([image.id, path, image.file_name, image.fields]) + b"\n")
                group = group_of(image)
                groups.append(0 if group is None else _number(group))
                sized = (index < _SIZED or index % 1000 == 0) and os.path.isfile(image.path)
                content.update(encode([image.id, os.path.basename(path), sized and os.path.getsize(image.path)]))
        file = folder / f"list_{file_digest(draft)}.jsonl"
        if file.exists() and file_digest(file) == file_digest(draft):
            draft.unlink()
        else:
            draft.replace(file)
        return PoolIndex(file, np.array(offsets), np.array(groups), content.hexdigest()[:16], np.zeros(0, np.int64))

    def keyed(self) -> PoolIndex:
        """With `keys`, for which every file is opened."""

        def keys(shard: range) -> np.ndarray:
            return np.array([image_key(image.path) for image in self.read(shard).values()], np.int64)

        with ThreadPoolExecutor(8) as threads:
            return replace(self, keys=np.concatenate(list(threads.map(keys, self.shards))))

    @property
    def content_digest(self) -> str:
        return hashlib.sha256(self.keys.tobytes()).hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def shards(self) -> list[range]:
        """The same for any number of ranks, so that neither labels nor stored work depend on it."""
        size = _BLOCK * int(np.clip(len(self) // (32 * _BLOCK), 1, 128))
        return [range(start, min(start + size, len(self))) for start in range(0, len(self), size)]

    def read(self, shard: range) -> dict[int, PoolImage]:
        decode = msgspec.json.Decoder(PoolImage).decode
        with open(self.file, "rb") as file:
            file.seek(self.offsets[shard.start // _BLOCK])
            images = map(decode, islice(file, len(shard)))
            return {
                index: image if image.path.startswith("/") else image._replace(path=path_from_text(image.path))
                for index, image in zip(shard, images)
            }

    def __iter__(self) -> Iterator[PoolImage]:
        return (image for shard in self.shards for image in self.read(shard).values())


def _number(group: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(group), digest_size=7).digest(), "big") + 1
