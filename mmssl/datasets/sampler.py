"""A sampler that gives a stage exactly its planned steps, whatever the size of its data set."""

from collections.abc import Iterator, Sized

import numpy as np
from mmengine.dist import get_dist_info
from torch.utils.data import Sampler

from mmssl.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class StageSampler(Sampler):
    """Cuts epochs from an endless series of shuffles. Counts are samples per rank; the last epoch may be short."""

    def __init__(self, dataset: Sized, per_epoch: int, total: int, shuffle_seed: int, seed: int | None = None) -> None:
        # The Runner passes `seed`, but a loader that a hook rebuilds gets None.
        self.dataset, self.per_epoch, self.total, self.shuffle_seed = dataset, per_epoch, total, shuffle_seed
        self.rank, self.world_size = get_dist_info()
        self.start = 0
        self.done = 0  # samples that a resumed stage has already drawn

    def set_epoch(self, epoch: int) -> None:
        self.start = epoch * self.per_epoch

    def __len__(self) -> int:
        return self.per_epoch

    def __iter__(self) -> Iterator[int]:
        current, order = -1, np.zeros(0, np.int64)
        for position in range(max(self.start, self.done), min(self.start + self.per_epoch, self.total)):
            shuffle, offset = divmod(position * self.world_size + self.rank, len(self.dataset))
            if shuffle != current:
                current = shuffle
                order = np.random.default_rng([self.shuffle_seed, shuffle]).permutation(len(self.dataset))
            yield int(order[offset])
