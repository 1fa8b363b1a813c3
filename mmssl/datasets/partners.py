"""Choosing the further images of a mosaic so that one decoding serves several samples."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from numpy.random import randint

from mmssl.datasets.tiles import Decoded
from mmssl.errors import MmsslError

HELD = 32


@dataclass
class _Partner:
    index: int
    turns_left: int
    decoded: Decoded = field(default_factory=dict)


class Partners:
    """A queue of randomly drawn indices. Each comes up `reuse` times on average, and keeps its pixels until then.

    Neither the draw nor the number of turns depends on the image, so each is seen as often as with fresh draws.
    Records are asked for anew at each turn, since a data set may change what an index gives.
    """

    def __init__(self, reuse: int) -> None:
        if not isinstance(reuse, int) or reuse < 1:
            raise MmsslError(f"A mosaic's reuse must be a whole number of at least 1, not {reuse!r}.")
        self.reuse, self.queue = reuse, deque[_Partner]()

    def pick(self, dataset: Any) -> dict:
        """A record, whose entry `decoded` is where its pixels may be kept."""
        if len(self.queue) < HELD:
            partner = _Partner(randint(len(dataset)), turns_left=randint(1, 2 * self.reuse))
        else:
            partner = self.queue.popleft()
        partner.turns_left -= 1
        if partner.turns_left:  # into the back half, so that it meets other images and not itself
            self.queue.insert(randint(len(self.queue) // 2, len(self.queue) + 1), partner)
        return {**dataset.get_data_info(partner.index % len(dataset)), "decoded": partner.decoded}
