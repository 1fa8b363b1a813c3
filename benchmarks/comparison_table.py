"""The table that `benchmarks.comparison` prints."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.arms import ABLATIONS
from mmssl.evaluation.bootstrap import paired_gain
from mmssl.evaluation.scoring import Ious, score
from mmssl.io.records import Annotations, Detections, Id
from mmssl.report.text import points, signed


class Cost(NamedTuple):
    """Of a run without its baseline. The detector's `steps` are a multiple of the config's own."""

    steps: float
    seconds: float


class Run(NamedTuple):
    """A run's best model: its mAP on the hold-out, and its detections on the images that judge it."""

    holdout: float
    detections: Mapping[Id, Detections]
    cost: Cost | None = None


Runs = dict[str, dict[int, Run]]  # by arm and seed


def comparison_table(runs: Runs, images: Annotations, ious: Ious, groups: Sequence[Hashable] | None) -> str:
    """Gains are over the baseline, and an ablation's over our whole method, on the seeds that both have finished."""
    head = ["Arm", "Seeds", "Hold-out", "mAP by seed", "Mean", "Gain (95% interval)", "Share of the gap", "Cost"]
    scores = {arm: [score(images, run.detections, ious).mAP for run in own.values()] for arm, own in runs.items()}
    floor, ceiling = (np.mean(scores.get(arm, np.nan)) for arm in ("baseline", "true_boxes"))
    rows = [head, ["---"] * len(head)]
    for arm, own in runs.items():
        rival, text = {} if arm == "baseline" else runs.get("ours" if arm in ABLATIONS else "baseline", {}), ""
        if seeds := sorted(own.keys() & rival.keys()):
            ours, theirs = ([side[seed].detections for seed in seeds] for side in (own, rival))
            gain = paired_gain(images, ours, theirs, ious, groups)
            text = "{} ({} to {})".format(*map(signed, (gain.gain, gain.low, gain.high)))
        holdout, mean = np.mean([run.holdout for run in own.values()]), np.mean(scores[arm])
        share = f"{(mean - floor) / (ceiling - floor):.0%}" if ceiling > floor else ""
        costs = (
            f"{run.cost.steps:.1f}x the steps, {run.cost.seconds / 60:.0f} min" for run in own.values() if run.cost
        )
        by_seed = ", ".join(map(points, scores[arm]))
        rows.append(
            [arm, ", ".join(map(str, own)), points(holdout), by_seed, points(mean), text, share, next(costs, "")]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
