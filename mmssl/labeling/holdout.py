"""What an ensemble's predictions for the hold-out say about it: where it sees best, and how often it is right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from mmengine.dist import get_dist_info

from mmssl.evaluation.scoring import match, score
from mmssl.fusion.focus import CANDIDATES
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations, Detections
from mmssl.labeling.ensemble import Ensemble, ImagePredictions
from mmssl.labeling.store import StoredVotes, predictions
from mmssl.ranks import gather, on_first_rank
from mmssl.selection.calibration import Calibration
from mmssl.teachers.base import View

SURVEY_IMAGES = 500
WEIGHTS = (1.0, 2.0, 0.5, 4.0, 0.25)  # the first of equals wins
FAINT = 1e-6
NEEDED_GAIN = 0.002  # in AP, for a teacher or a view to be worth a pass over the pool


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


class Survey:
    """All passes over some of the hold-out, to be fused under different settings and judged by AP."""

    def __init__(self, ensemble: Ensemble, index: PoolIndex, holdout: Annotations) -> None:
        with_boxes = [number for number, image in enumerate(holdout.images) if not image.ignore.all()]
        surveyed = np.zeros(len(holdout.images), bool)
        surveyed[with_boxes[:: -(-len(with_boxes) // SURVEY_IMAGES)]] = True
        self.ensemble, self.truth = ensemble, holdout.subset(surveyed)
        self.images = _predict(ensemble, index, surveyed, "Measuring the views", (), True)

    def _judge(self, ensemble: Ensemble, focus: float | None, without: Sequence[View] = ()) -> float:
        def fused(image: ImagePredictions) -> Detections:
            passes = {n: found for n, found in image.passes.items() if ensemble.passes[n].view not in without}
            return ensemble.fuse(replace(image, passes=passes), focus)[0]

        return score(self.truth, {image.image.id: fused(image) for image in self.images}).AP

    def _weighted(self, weights: Sequence[float]) -> Ensemble:
        voters = [voter._replace(weight=weight) for voter, weight in zip(self.ensemble.voters, weights)]
        return replace(self.ensemble, voters=voters)

    def best_focus(self, weights: Sequence[float] | None = None) -> float | None:
        """None, if no focus beats fixed weights."""
        ensemble = self._weighted(weights) if weights else self.ensemble
        return on_first_rank(lambda: max((None, *CANDIDATES), key=partial(self._judge, ensemble)))

    def best_weights(self, fitted: Sequence[int], focus: float | None) -> list[float]:
        """Every voter's weight, with those `fitted` chosen in turn. It is 0 for one that the others can do without."""
        weights, known = [voter.weight for voter in self.ensemble.voters], self.ensemble.known

        def judge(number: int, weight: float) -> float:
            # A faint vote stands for none: the teachers' fusion merges some boxes again, whoever votes in it.
            changed = [weight or FAINT if n == number else own for n, own in enumerate(weights)]
            return self._judge(self._weighted(changed), focus) + NEEDED_GAIN * (weight == 0)

        def fit() -> list[float]:
            for number in fitted:
                others = [n for n, weight in enumerate(weights) if weight and n != number]
                can_go = bool((known[others].any(0) >= known[number]).all())
                weights[number] = max([*WEIGHTS, *[0.0] * can_go], key=partial(judge, number))
            return weights

        return on_first_rank(fit)

    def idle_views(self, weights: Sequence[float], focus: float | None) -> list[View]:
        """The views that these voters can do without, from the largest down. Each keeps its first and one more."""
        ensemble = self._weighted(weights)
        views = [[one.view for one in ensemble.passes if one.voter == number] for number in range(len(weights))]
        optional = {view for own in views for view in own} - {own[0] for own in views}

        def fit() -> list[View]:
            least, idle = self._judge(ensemble, focus) - NEEDED_GAIN, list[View]()
            for view in sorted(optional, key=lambda view: (view.size, view.flip), reverse=True):
                # The review queue needs two views that can disagree.
                enough = all(len({*own} - {*idle, view}) >= 2 for own in views if view in own)
                if enough and self._judge(ensemble, focus, [*idle, view]) >= least:
                    idle.append(view)
            return idle

        return on_first_rank(fit)


def calibrate(ensemble: Ensemble, index: PoolIndex, holdout: Annotations, votes: Sequence[StoredVotes]) -> Calibration:
    """A box counts as right at IoU 0.5: the question is whether there is such an object."""
    images = _predict(ensemble, index, np.ones(len(index), bool), "Measuring precision", votes, False)
    matches = match(holdout, {image.image.id: image.fused for image in images}, 0.5)
    kept = ~matches.ignored
    return Calibration(matches.scores[kept], matches.labels[kept], matches.hit[kept], matches.truths.sum(0))
