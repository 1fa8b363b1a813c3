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


class Run(NamedTuple):
    """A run's best model: its mAP on the hold-out, and its detections on the images that judge it."""

    holdout: float
    detections: Mapping[Id, Detections]


Runs = dict[str, dict[int, Run]]  # by arm and seed


def comparison_table(runs: Runs, images: Annotations, ious: Ious, groups: Sequence[Hashable] | None) -> str:
    """Gains are over the baseline, and an ablation's over our whole method, on the seeds that both have finished."""
    rows = [["Arm", "Seeds", "Hold-out", "mAP by seed", "Mean", "Gain (95% interval)"], ["---"] * 6]
    for arm, own in runs.items():
        rival = {} if arm == "baseline" else runs.get("ours" if arm in ABLATIONS else "baseline", {})
        scores, text = [score(images, run.detections, ious).mAP for run in own.values()], ""
        if seeds := sorted(own.keys() & rival.keys()):
            ours, theirs = ([side[seed].detections for seed in seeds] for side in (own, rival))
            gain = paired_gain(images, ours, theirs, ious, groups)
            text = "{} ({} to {})".format(*map(signed, (gain.gain, gain.low, gain.high)))
        holdout, by_seed = np.mean([run.holdout for run in own.values()]), ", ".join(map(points, scores))
        rows.append([arm, ", ".join(map(str, own)), points(holdout), by_seed, points(np.mean(scores)), text])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
