"""What an ensemble's predictions for the hold-out say about it: where it sees best, and how often it is right."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np
from mmengine.dist import get_dist_info

from mmssl.evaluation.scoring import match, score
from mmssl.fusion.focus import CANDIDATES
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations
from mmssl.labeling.ensemble import Ensemble, ImagePredictions
from mmssl.labeling.store import StoredVotes, predictions
from mmssl.ranks import gather, on_first_rank
from mmssl.selection.calibration import Calibration

SURVEY_IMAGES = 500


def _predict(
    ensemble: Ensemble, index: PoolIndex, wanted: np.ndarray, task: str, votes: Sequence[StoredVotes], whole: bool
) -> list[ImagePredictions]:
    """The wanted images that can be read, from all ranks. Unless `whole`, only their fusion is kept."""
    rank, world_size = get_dist_info()
    shards = index.shards[rank::world_size]
    jobs = [(shard, np.flatnonzero(wanted[shard.start : shard.stop]) + shard.start) for shard in shards]
    images = chain.from_iterable(predictions(ensemble, index, jobs, len(ensemble.passes), task, votes))
    own = [
        image if whole else ImagePredictions(image.image, fused=image.fused) for image in images if not image.skipped
    ]
    return list(chain.from_iterable(gather(own)))


def fit_focus(ensemble: Ensemble, index: PoolIndex, holdout: Annotations) -> float | None:
    """The focus under which the ensemble has the best AP. None, if none beats fixed weights."""
    with_boxes = [number for number, image in enumerate(holdout.images) if not image.ignore.all()]
    surveyed = np.zeros(len(holdout.images), bool)
    surveyed[with_boxes[:: -(-len(with_boxes) // SURVEY_IMAGES)]] = True
    images, truth = _predict(ensemble, index, surveyed, "Measuring the views", (), True), holdout.subset(surveyed)

    def average_precision(focus: float | None) -> float:
        return score(truth, {image.image.id: ensemble.fuse(image, focus)[0] for image in images}).AP

    return on_first_rank(lambda: max((None, *CANDIDATES), key=average_precision))


def calibrate(ensemble: Ensemble, index: PoolIndex, holdout: Annotations, votes: Sequence[StoredVotes]) -> Calibration:
    """A box counts as right at IoU 0.5: the question is whether there is such an object."""
    images = _predict(ensemble, index, np.ones(len(index), bool), "Measuring precision", votes, False)
    matches = match(holdout, {image.image.id: image.fused for image in images}, 0.5)
    kept = ~matches.ignored
    return Calibration(matches.scores[kept], matches.labels[kept], matches.hit[kept], matches.truths.sum(0))
