"""The defaults beside the equal-steps baseline, the pool's true boxes, and MMDetection's mean teacher.

python -m benchmarks.comparison configs/{roads,steel,aquarium}/self_training.py

The arms share the teachers of each config's own run, which is also our first seed. Finished work is
reused, so that arms and seeds can be added later, or run in several processes at once.
"""

from __future__ import annotations

import argparse
import copy
import shutil
import sys
from itertools import product
from pathlib import Path

import msgspec
from mmengine.config import Config, DictAction

from benchmarks.arms import ABLATIONS, FURTHER_ARMS, MAIN_ARMS, arm_settings
from benchmarks.comparison_table import Cost, Run, Runs, comparison_table
from benchmarks.mean_teacher import mean_teacher
from mmssl.api import train
from mmssl.io.records import Annotations
from mmssl.io.run_records import RunSummary
from mmssl.mmconfig.loading import load_config
from mmssl.plan import Stage
from mmssl.run.check import trial_pool
from mmssl.run.folder import RunFolder
from mmssl.run.locks import locked
from mmssl.run.scoring import stage_detections
from mmssl.run.setup import RunSetup, todays_defaults

ARMS = [*MAIN_ARMS, *FURTHER_ARMS, *ABLATIONS]
INFORMING = ("no_foundation", "fold_teachers")  # these, like the mean teacher, run on one seed alone


def arm_folder(cfg: Config, arm: str, seed: int) -> Path:
    return Path(cfg.work_dir) if (arm, seed) == ("ours", 0) else Path(f"{cfg.work_dir}_comparison", f"{arm}_{seed}")


def arm_config(setup: RunSetup, arm: str, seed: int, truth: str) -> Config:
    run, options = copy.deepcopy(setup.cfg), setup.options
    if (arm, seed) != ("ours", 0):
        teachers = [
            msgspec.to_builtins(entry) | dict(checkpoint=str(setup.trained(stage).checkpoint))
            for stage, entry in zip(setup.plan, options.entries)
        ]
        if options.foundation and arm != "ours" and arm not in ABLATIONS:
            teachers.pop()
        run.update(work_dir=str(arm_folder(run, arm, seed)), randomness=dict(seed=seed))
        run.train_cfg.update(teachers=teachers, foundation=False)
        run.merge_from_dict(dict(train_cfg=arm_settings(arm, setup.cfg, truth, setup.data.labeled)))
    return run


def lend_predictions(cfg: Config, arm: str, seed: int) -> None:
    """Copy the teachers' predictions from the nearest run that has them."""
    if arm == "fold_teachers":
        return
    kin = arm.removesuffix("_all") if arm.startswith("paper") else "ours"
    runs = [(arm, seed), (arm, 0), (kin, 0)]
    wanted, *others = (arm_folder(cfg, *run) / "round_1" / "predictions" for run in runs)
    if not wanted.exists() and (stored := next(filter(Path.exists, others), None)):
        with locked(stored.parent):
            shutil.copytree(stored, wanted)


def cost_of(setup: RunSetup, summary: RunSummary) -> Cost:
    stages = [stage for stage in summary.stages if stage.kind != "baseline"]
    guests = setup.guests if setup.folder.path == Path(setup.cfg.work_dir).absolute() else ()
    steps = sum(stage.steps or 0 for stage in stages if stage.kind != "teacher" or stage.number not in guests)
    own = setup.folder.finished(Stage("round", 1)).own_schedule[0]
    return Cost(steps / own, sum(stage.seconds for stage in stages))


def finished_runs(setup: RunSetup, images: Annotations, role: str, seeds: list[int]) -> Runs:
    runs: Runs = {}
    for arm, seed in product(["baseline", *ARMS], seeds):
        own = copy.copy(setup)  # the arms differ in neither detectors nor images
        own.folder = RunFolder(arm_folder(setup.cfg, "ours" if arm == "baseline" else arm, seed))
        if (summary := own.folder.summary()) and summary.final:
            best = summary.final.reference.stage if arm == "baseline" else summary.final.stage
            stage = next(Stage(one.kind, one.number) for one in summary.stages if one.name == best)
            run = Run(own.folder.finished(stage).scores.mAP, stage_detections(own, stage, images, role))
            whole = arm == "fold_teachers" or (arm, seed) == ("ours", 0)  # others borrow teachers and predictions
            runs.setdefault(arm, {})[seed] = run._replace(cost=cost_of(own, summary)) if whole else run
    return runs


def compare(config: str, args: argparse.Namespace) -> str:
    cfg = load_config(config, {**args.cfg_options, "train_cfg.baseline": True})
    setup = RunSetup(cfg)
    if setup.record.defaults != todays_defaults():
        sys.exit(f"{cfg.work_dir} goes on with an earlier release's method. Add --cfg-options work_dir=ANOTHER.")
    if not (data := setup.data).holdout:
        sys.exit("The arms can only be compared on a hold-out, not on folds.")
    truth = args.truth or str(Path(cfg.train_cfg.unlabeled).with_name("unlabeled_truth.json"))
    teachers = [stage for stage in setup.plan if stage.kind == "teacher"]
    if not all(map(setup.folder.finished, teachers)):
        train(load_config(config, {**args.cfg_options, "train_cfg.stages": [stage.name for stage in teachers]}))
    arms = [*args.arms, *(ABLATIONS if args.ablations else ())]
    for arm, seed in product(arms, args.seeds):
        if arm != "mean_teacher" and (seed == args.seeds[0] or arm not in INFORMING):
            lend_predictions(cfg, arm, seed)
            train(arm_config(setup, arm, seed, truth))
    role, images = ("test", data.test) if data.test else ("holdout", data.holdout)
    runs = finished_runs(setup, images, role, args.seeds)
    if "mean_teacher" in arms:
        if 0 not in runs.get("ours", {}):
            sys.exit("The mean teacher gets the time of our seed 0, so run that first.")
        seconds = runs["ours"][0].cost.seconds - setup.folder.finished(teachers[0]).seconds
        with trial_pool(setup):
            home = Path(f"{cfg.work_dir}_comparison")
            runs["mean_teacher"] = {0: mean_teacher(setup, home, seconds, images)}
    table = comparison_table(runs, images, data.ious, data.grouping.of(images.images))
    return f"{config}, on the {role} images:\n\n{table}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--truth", help="the pool's withheld boxes; default: unlabeled_truth.json beside the pool")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=MAIN_ARMS, help=f"default: {' '.join(MAIN_ARMS)}")
    parser.add_argument("--ablations", action="store_true", help="also run our method without each of its techniques")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    args = parser.parse_args()
    print("\n\n".join([compare(config, args) for config in args.configs]))


if __name__ == "__main__":
    main()
