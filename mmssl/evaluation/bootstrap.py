"""How sure a difference between two detectors' scores is."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from scipy.sparse import csr_matrix

from mmssl.evaluation.scoring import Ious, Matches, average_precision, match, present_classes
from mmssl.io.records import Annotations, Detections, Id
from mmssl.io.run_records import Gain

_NUMBERS_AT_ONCE = 1 << 18


def paired_gain(
    truth: Annotations,
    ours: Sequence[Mapping[Id, Detections]],
    theirs: Sequence[Mapping[Id, Detections]],
    ious: Ious,
    groups: Sequence[Hashable] | None,
    resamples: int = 1000,
    seed: int = 0,
) -> Gain:
    """The `gain` of `ours` over `theirs` in per-class-IoU mAP, and its 95% interval from `low` to `high`.

    Each side is the mean over its runs, such as seeds. The interval is a percentile bootstrap that draws whole
    groups, the same for both sides, so it reflects the choice of images and not that of seeds. `groups[i]` belongs
    to `truth.images[i]`; without `groups`, each image is its own.
    """
    names = range(len(truth.images)) if groups is None else groups
    if len(names) != len(truth.images) or not ours or not theirs or resamples < 1:
        raise ValueError("paired_gain needs a group for each image, a run on each side and at least one resample")
    numbers: dict[Hashable, int] = {}
    group_of = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)

    # How often each group counts in each sample. Sample 0 is the data as it is.
    weights = np.ones((len(numbers), resamples + 1), np.float32)
    random = np.random.default_rng(seed)
    for sample in range(1, resamples + 1):
        weights[:, sample] = np.bincount(random.integers(len(numbers), size=len(numbers)), minlength=len(numbers))

    def side(runs: Sequence[Mapping[Id, Detections]]) -> np.ndarray:
        return np.mean([_weighted_maps(match(truth, run, ious), group_of, weights) for run in runs], axis=0)

    gains = side(ours) - side(theirs)
    low, high = np.percentile(gains[1:] if len(gains) > 1 else gains, [2.5, 97.5])
    return Gain(float(gains[0]), float(low), float(high))


def _weighted_maps(matches: Matches, group_of: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mAP under each column of `weights` (groups, samples), leaving out samples without any true box."""
    aps = np.empty((matches.truths.shape[1], weights.shape[1]))
    for label, span in enumerate(matches.class_spans()):
        counted = ~matches.ignored[span]
        hit, group = matches.hit[span][counted], group_of[matches.image[span][counted]]
        truths = np.bincount(group_of, matches.truths[:, label], len(weights)) @ weights
        # Row k counts, by group, the detections after hit k - 1 up to hit k. Those after the last hit do not matter.
        hit_groups = group[hit]
        shape = (len(hit_groups) + 1, len(weights))
        steps = csr_matrix((np.ones(len(hit), np.float32), (np.cumsum(hit) - hit, group)), shape)[:-1]
        width = max(_NUMBERS_AT_ONCE // shape[0], 16)
        for start in range(0, weights.shape[1], width):
            samples = slice(start, start + width)
            hits = np.cumsum(weights[hit_groups, samples], axis=0, dtype=np.float64)
            ranks = np.cumsum(steps @ weights[:, samples], axis=0, dtype=np.float64)
            aps[label, samples] = average_precision(hits, ranks, truths[samples])
    aps = aps[present_classes(aps[:, 0])]
    return np.nanmean(aps[:, ~np.isnan(aps).all(axis=0)], axis=0)
