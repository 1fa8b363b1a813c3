"""A pool listed once into a file, so that any rank can read any shard of it without holding the rest."""

from __future__ import annotations

import hashlib
import os
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from mmssl.io.atomic import atomic_write
from mmssl.io.records import PoolImage

_BLOCK = 8  # lines between two remembered offsets
_SIZED = 50_000  # file sizes enter the digest for this many images, and for every thousandth after them


@dataclass
class PoolIndex:
    """`groups` holds a number per image, 0 for none. `digest` changes with the images but not with their folder."""

    file: Path
    offsets: np.ndarray
    groups: np.ndarray
    digest: str

    @staticmethod
    def build(
        images: Iterable[PoolImage], file: Path, group_of: Callable[[PoolImage], str | None] = lambda image: None
    ) -> PoolIndex:
        offsets, groups, content = array("q"), array("q"), hashlib.sha256()
        encode = msgspec.json.Encoder().encode
        with atomic_write(file) as out:
            for index, image in enumerate(images):
                if index % _BLOCK == 0:
                    offsets.append(out.tell())
                out.write(encode(image) + b"\n")
                group = group_of(image)
                groups.append(0 if group is None else _number(group))
                sized = (index < _SIZED or index % 1000 == 0) and os.path.isfile(image.path)
                content.update(encode([image.id, os.path.basename(image.path), sized and os.path.getsize(image.path)]))
        return PoolIndex(file, np.array(offsets), np.array(groups), content.hexdigest()[:16])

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
            return dict(zip(shard, map(decode, islice(file, len(shard)))))


def _number(group: str) -> int:
    return int.from_bytes(hashlib.blake2b(group.encode(), digest_size=7).digest(), "big") + 1
