"""Our method beside the equal-steps baseline, the paper's recipe, and training on the pool's true boxes.

python -m benchmarks.comparison configs/roads/self_training.py data/roads/annotations/unlabeled_truth.json

All arms share the teachers of the config's own run, which is also our first seed. Finished work is
reused, so that arms and seeds can be added later, or run in several processes at once.
"""

from __future__ import annotations

import argparse
import copy
import shutil
from itertools import product
from pathlib import Path

from mmengine.config import Config, DictAction

from benchmarks.arms import ABLATIONS, MAIN_ARMS, arm_settings
from benchmarks.comparison_table import Run, Runs, comparison_table
from mmssl.api import train
from mmssl.io.records import Annotations
from mmssl.mmconfig.loading import load_config
from mmssl.plan import RunOptions
from mmssl.run.folder import RunFolder
from mmssl.run.locks import locked
from mmssl.run.scoring import stage_detections
from mmssl.run.setup import RunSetup, todays_defaults


def arm_folder(cfg: Config, arm: str, seed: int) -> Path:
    return Path(cfg.work_dir) if (arm, seed) == ("ours", 0) else Path(f"{cfg.work_dir}_comparison", f"{arm}_{seed}")


def teacher_names(cfg: Config) -> list[str]:
    return [stage.name for stage in RunOptions.of(cfg.train_cfg).plan() if stage.kind == "teacher"]


def arm_config(cfg: Config, arm: str, seed: int, truth: str, labeled: Annotations) -> Config:
    run = copy.deepcopy(cfg)
    if (arm, seed) != ("ours", 0):
        run.update(work_dir=str(arm_folder(cfg, arm, seed)), randomness=dict(seed=seed))
        run.train_cfg.teachers = [str(Path(cfg.work_dir, name, "weights.pth")) for name in teacher_names(cfg)]
        run.merge_from_dict(dict(train_cfg=arm_settings(arm, cfg, truth, labeled)))
    return run


def lend_predictions(cfg: Config, arm: str, seed: int) -> None:
    """Copy the teachers' predictions from the nearest run that has them."""
    kin = "ours" if arm in ABLATIONS else arm.removesuffix("_all")
    runs = [(arm, seed), (arm, 0), (kin, 0)]
    wanted, *others = (arm_folder(cfg, *run) / "round_1" / "predictions" for run in runs)
    if not wanted.exists() and (stored := next(filter(Path.exists, others), None)):
        with locked(stored.parent):
            shutil.copytree(stored, wanted)


def finished_runs(setup: RunSetup, images: Annotations, role: str, seeds: list[int]) -> Runs:
    runs: Runs = {}
    for arm, seed in product(["baseline", *MAIN_ARMS, *ABLATIONS], seeds):
        own = copy.copy(setup)  # the arms differ in neither detectors nor images
        own.folder = RunFolder(arm_folder(setup.cfg, "ours" if arm == "baseline" else arm, seed))
        if (summary := own.folder.summary()) and summary.final:
            best = summary.final.reference.stage if arm == "baseline" else summary.final.stage
            stage = next(stage for stage in setup.plan if stage.name == best)
            run = Run(own.folder.finished(stage).scores.mAP, stage_detections(own, stage, images, role))
            runs.setdefault(arm, {})[seed] = run
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("truth", help="the pool's withheld boxes")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", nargs="*", choices=[*MAIN_ARMS, *ABLATIONS], help=f"default: {' '.join(MAIN_ARMS)}")
    parser.add_argument("--ablations", action="store_true", help="also run our method without each of its techniques")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    args = parser.parse_args()

    cfg = load_config(args.config, {**args.cfg_options, "train_cfg.baseline": True})
    setup = RunSetup(cfg)
    if setup.record.defaults != todays_defaults():
        parser.error(f"{cfg.work_dir} goes on with an earlier release's method. Add --cfg-options work_dir=ANOTHER.")
    data, names = setup.data, teacher_names(cfg)
    if not data.holdout:
        parser.error("The arms can only be compared on a hold-out, not on folds.")
    if not all(Path(cfg.work_dir, name, "weights.pth").exists() for name in names):
        train(load_config(args.config, {**args.cfg_options, "train_cfg.stages": names}))
    arms = [*(MAIN_ARMS if args.arms is None else args.arms), *(ABLATIONS if args.ablations else ())]
    for arm, seed in product(arms, args.seeds):
        lend_predictions(cfg, arm, seed)
        train(arm_config(cfg, arm, seed, args.truth, data.labeled))
    role, images = ("test", data.test) if data.test else ("holdout", data.holdout)
    runs = finished_runs(setup, images, role, args.seeds)
    print(f"On the {role} images:\n")
    print(comparison_table(runs, images, data.ious, data.grouping.of(images.images)))


if __name__ == "__main__":
    main()
