"""What an ensemble's predictions for the hold-out say about it: where it sees best, and how often it is right."""

from __future__ import annotations

import numpy as np

from mmssl.evaluation.scoring import match, score
from mmssl.fusion.focus import CANDIDATES
from mmssl.io.records import Annotations
from mmssl.labeling.ensemble import Ensemble
from mmssl.labeling.store import SURVEY, PredictionStore, Source
from mmssl.ranks import on_first_rank
from mmssl.run.data import subset
from mmssl.selection.calibration import Calibration

SURVEY_IMAGES = 500


def fit_focus(ensemble: Ensemble, store: PredictionStore, holdout: Annotations) -> float | None:
    """The focus under which the ensemble has the best AP. None, if none beats fixed weights."""
    with_boxes = [index for index, image in enumerate(holdout.images) if not image.ignore.all()]
    surveyed = np.zeros(len(holdout.images), bool)
    surveyed[with_boxes[:: -(-len(with_boxes) // SURVEY_IMAGES)]] = True
    store.fill(ensemble, SURVEY, surveyed, [], (), "Measuring the views")

    def choose() -> float | None:
        outcomes = [outcome for outcome in store.outcomes(surveyed, SURVEY) if not outcome.skipped]
        truth = subset(holdout, surveyed)
        return max(
            (None, *CANDIDATES),
            key=lambda focus: score(truth, {o.image.id: ensemble.fuse(o, focus)[0] for o in outcomes})["AP"],
        )

    return on_first_rank(choose)


def calibrate(ensemble: Ensemble, store: PredictionStore, holdout: Annotations, sources: list[Source]) -> Calibration:
    """A box counts as right at IoU 0.5: the question is whether there is such an object."""
    everything = np.ones(len(holdout.images), bool)
    store.fill(ensemble, store.final, everything, sources, (), "Measuring precision")
    matches = match(holdout, {outcome.image.id: outcome.fused for outcome in store.outcomes(everything)}, 0.5)
    kept = ~matches.ignored
    return Calibration(matches.scores[kept], matches.labels[kept], matches.hit[kept], matches.truths.sum(0))
