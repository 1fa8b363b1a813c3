"""How much of a round goes to labelled images, by how far its start has learnt them.

The pool helps a model that lacks images. One that lacks steps learns faster from true boxes, and would only take over
its teachers' faults. It shows by doing hardly better on its own training images than on the hold-out.
"""

from __future__ import annotations

import numpy as np

from mmssl.evaluation.scoring import score
from mmssl.plan import Stage
from mmssl.progress import say
from mmssl.ranks import on_first_rank
from mmssl.report.text import points
from mmssl.run.scoring import detect
from mmssl.run.setup import RunSetup

SCORED_IMAGES, HIGHEST_SHARE = 200, 0.95
LEAD = (0.1, 0.3)  # of the training images over the hold-out, as a part of their AP50; the share falls between these
LEAST_AP50 = 0.4  # a lower one counts as this, since a small lead would otherwise look large
LEARNT = (0.85, 0.95)  # the training images' AP50 over which it falls back, since little is left to learn from them


def raised_share(usual: float, trained: float, holdout: float) -> float:
    """For a model with these AP50s."""
    lead = (trained - holdout) / max(trained, LEAST_AP50)
    need = np.interp(lead, LEAD, (1, 0)) * np.interp(trained, LEARNT, (1, 0))
    return round(float(usual + need * max(0, HIGHEST_SHARE - usual)), 2) if need else usual


def labeled_share(setup: RunSetup, stage: Stage) -> float | None:
    usual, data, start = setup.options.labeled_share, setup.data, stage.start
    if not (usual and start and setup.options.adapt_share and data.holdout) or data.handful:
        return usual
    images = data.training_images(start)
    images = images.subset(np.random.default_rng(0).permutation(len(images.images)) < SCORED_IMAGES)
    if not images.box_counts().any():
        return usual
    found = detect(setup.trained(start), images, setup.folder.of(stage) / "inputs" / "training.json", setup.upright)
    record = on_first_rank(lambda: setup.folder.finished(start))
    assert record and record.scores
    trained, holdout = score(images, found).AP50, record.scores.AP50
    if (share := raised_share(usual, trained, holdout)) > usual:
        say(
            f"{stage.name}: {start.name} has yet to learn the labelled images, with AP50 {points(trained)} on them and "
            f"{points(holdout)} on the hold-out. They get {share:.0%} of the samples. Try a longer schedule."
        )
    return share
