"""Our method beside the equal-steps baseline, the paper's recipe, and training on the pool's true boxes.

python -m benchmarks.comparison configs/roads/self_training.py data/roads/annotations/unlabeled_truth.json

All arms share the teachers of the config's own run, which is also our first seed. Finished work is
reused, so that arms and seeds can be added later, or run in several processes at once.
"""

from __future__ import annotations

import argparse
import copy
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config, DictAction

from mmssl.cli.train import train
from mmssl.engine.config import load_config
from mmssl.engine.data import RunData, load_data
from mmssl.engine.ensemble import Member
from mmssl.engine.folder import locked
from mmssl.engine.labeling import Labels
from mmssl.engine.options import Options
from mmssl.engine.rpg import Context, RPGHook
from mmssl.engine.scoring import stage_detections
from mmssl.evaluation.bootstrap import paired_gain
from mmssl.evaluation.scoring import score
from mmssl.io.annotations import read_annotations
from mmssl.io.versioned import read_versioned
from mmssl.registry import HOOKS
from mmssl.report.text import points, signed

PAPER_KEPT_PER_LABELED = 1.2  # 12,000 pool images beside 10,000 labelled ones


@HOOKS.register_module()
class TrueBoxes(RPGHook):
    """The ceiling: the pool's withheld boxes in place of pseudo-labels. Nothing but this comparison uses it."""

    def __init__(self, truth: str, image_dir: str | None) -> None:
        super().__init__(image_dir=image_dir, earlier_weight=0)
        self.truth = truth

    def label(self, members: Sequence[Member], context: Context, folder: Path) -> Labels:
        truth = read_annotations(self.truth, self.image_dir, context.classes)
        return Labels(truth, replace(truth, images=[]), {})


def arm_folder(cfg: Config, arm: str, seed: int) -> Path:
    own = (arm, seed) == ("ours", 0)
    return Path(cfg.work_dir) if own else Path(f"{cfg.work_dir}_comparison", f"{arm.split()[0]}_{seed}")


def arm_settings(arm: str, cfg: Config, truth: str, labeled: int) -> dict[str, Any]:
    if arm == "ours":
        return {}
    if arm == "true boxes":
        rpg = dict(type="mmssl.TrueBoxes", truth=truth, image_dir=cfg.train_cfg.get("image_dir"))
        return dict(baseline=False, pool_truth=None, rpg=rpg)
    # The paper's thresholds belong to its teacher. These are set for ours, by the same hold-out as our own.
    selection = dict(num_images=round(PAPER_KEPT_PER_LABELED * labeled), uncertain_thresholds=False)
    rpg = dict(fusion=dict(type="mmssl.EnsembleBoxesFusion"), flip=False, earlier_weight=0, filter=selection)
    return dict(baseline=False, labeled_share=None, labeled_finish=0, rpg=rpg)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("truth", help="the pool's withheld boxes")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", nargs="*", choices=["ours", "paper", "true boxes"], help="to run; default: all")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    args = parser.parse_args()

    cfg = load_config(args.config, {**args.cfg_options, "train_cfg.baseline": True})
    options = Options.of(cfg.train_cfg)
    data, names = load_data(cfg, options), [stage.name for stage in options.plan() if stage.kind == "teacher"]
    teachers = [Path(cfg.work_dir, name, "weights.pth") for name in names]
    if not all(file.exists() for file in teachers):
        train(load_config(args.config, {**args.cfg_options, "train_cfg.stages": names}))
    for arm, seed in product(["ours", "paper", "true boxes"] if args.arms is None else args.arms, args.seeds):
        run, folder = copy.deepcopy(cfg), arm_folder(cfg, arm, seed)
        if (arm, seed) != ("ours", 0):
            run.update(work_dir=str(folder), randomness=dict(seed=seed))
            run.train_cfg.teachers = list(map(str, teachers))
            run.merge_from_dict(dict(train_cfg=arm_settings(arm, cfg, args.truth, len(data.labeled.images))))
            stored, wanted = (arm_folder(cfg, arm, s) / "round_1" / "predictions" for s in (0, seed))
            if stored.exists() and not wanted.exists():
                with locked(stored.parent):
                    shutil.copytree(stored, wanted)
        train(run)
    print_table(cfg, data, args.seeds)


def print_table(cfg: Config, data: RunData, seeds: list[int]) -> None:
    images, role = (data.test, "test") if data.test else (data.holdout, "holdout")
    found: dict[str, list[Any]] = {"baseline": [], "paper": [], "ours": [], "true boxes": []}
    for (arm, runs), seed in product(found.items(), seeds):
        folder = arm_folder(cfg, "ours" if arm == "baseline" else arm, seed)
        if (summary := read_versioned(folder / "summary.json")) and summary["finished"]:
            best = summary["baseline_best" if arm == "baseline" else "best"]["stage"]
            runs.append(stage_detections(cfg, folder / best, images, role))

    print(f"| Arm | mAP on the {role} images, by seed | Mean | Gain over the baseline (95% interval) |")
    print("|---|---|---:|---|")
    for arm, runs in found.items():
        if runs and found["baseline"]:
            scores = [score(images, detections, data.ious)["mAP"] for detections in runs]
            gain = paired_gain(images, runs, found["baseline"], data.ious, data.grouping.of(images.images))
            text = "{} ({} to {})".format(*(signed(gain[key]) for key in ("gain", "low", "high")))
            cells = [arm, ", ".join(map(points, scores)), points(np.mean(scores)), text * (arm != "baseline")]
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
