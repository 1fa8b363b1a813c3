"""Is the review queue worth more than random images? `python -m benchmarks.review_queue RUN TRUTH --work-dir DIR`

For each seed, the run's best.pth is fine-tuned on its labelled images and some pool images with their withheld boxes:
once with the first of the queue, and once with as many random ones. Finished trainings are not repeated.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmengine.config import Config

from mmssl import api
from mmssl.compat.stack import settle_stack
from mmssl.errors import MmsslError
from mmssl.evaluation.table import text_table
from mmssl.io.annotations import merge_annotations, read_annotations, write_coco
from mmssl.io.layouts import LabeledSet
from mmssl.io.ownership import claim_output
from mmssl.io.records import Annotations
from mmssl.io.run_records import Cycle
from mmssl.mmconfig.loading import copy_config, load_config, prepare, student_config
from mmssl.mmconfig.stretch import stretch
from mmssl.plan import INNER_LOOP_KEYS
from mmssl.run.cycles import EarlierRun
from mmssl.run.data import Sets
from mmssl.run.retargeting import score_on, train_on


def fine_tune(cfg: Config, weights: Path, sets: Sets, share: float, seed: int, folder: Path) -> Cycle:
    """One plain training, whose last weights are scored on the hold-out and the test set."""
    files = [part and LabeledSet(folder / f"{name}.json") for name, part in sets._asdict().items()]
    for own, part in zip(files, sets):
        if part:
            claim_output(own.file)
            write_coco(own.file, part, absolute=True)
    cfg = copy_config(cfg)
    loop = {key: value for key, value in cfg.train_cfg.items() if key in INNER_LOOP_KEYS}
    cfg.train_cfg = dict(loop, type="mmssl.SelfTrainingLoop", num_folds=1, teachers=[{}], num_rounds=0)
    cfg.update(work_dir=str(folder), load_from=str(weights), randomness=dict(seed=seed))
    stretch(cfg, share, share)
    train_on(cfg, files[0], sets.labeled.classes)
    score_on(cfg, files[1], files[2], sets.labeled.classes)
    prepare(cfg)
    return api.train(cfg).as_cycle(folder.name)


def queue_of(run: EarlierRun, truth: Annotations, count: int) -> list[int]:
    """The places in `truth` of the last round's first images."""
    if not run.summary.rounds:
        raise MmsslError(f"{run.folder.path} has no round, and so no review queue.")
    queue = read_annotations(run.folder.path / list(run.summary.rounds)[-1] / "inputs/review.json").images[:count]
    places = {image.path: place for place, image in enumerate(truth.images)}
    found = [places[image.path] for image in queue if image.path in places]
    if len(found) < count:
        raise MmsslError(f"Only {len(found)} of the queue's first {count} images have withheld boxes. See --image-dir.")
    return found


def compare(args: argparse.Namespace) -> str:
    run = EarlierRun.open(args.run, args.work_dir)
    cfg = student_config(load_config(run.config_file))
    sets, pool = run.read(cfg)
    truth = read_annotations(args.truth, args.image_dir or next(iter(pool.values()), None), sets.labeled.classes)
    queue, results = queue_of(run, truth, args.images), dict(queue=[], random=[])
    for seed in range(args.seeds):
        chance = np.random.default_rng(seed).choice(len(truth.images), args.images, replace=False)
        for arm, places in dict(queue=queue, random=chance).items():
            labeled = merge_annotations([sets.labeled, replace(truth, images=[truth.images[n] for n in places])])
            folder, own = args.work_dir.absolute() / f"{arm}_{seed}", sets._replace(labeled=labeled)
            results[arm].append(fine_tune(cfg, run.folder.best_files[0], own, args.share, seed, folder))

    def cell(scores: list) -> str:
        values = [100 * own.mAP for own in scores if own]
        return f"{np.mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})" if values else "-"

    rows = [
        [arm, cycles[0].labeled, cell([own.holdout for own in cycles]), cell([own.test for own in cycles])]
        for arm, cycles in {"best.pth": run.cycles[-1:], **results}.items()
    ]
    return text_table(["revealed", "labelled", "validation mAP (by seed)", "test mAP (by seed)"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a finished run's folder")
    parser.add_argument("truth", help="the withheld boxes of its pool")
    parser.add_argument("--work-dir", type=Path, required=True)
    parser.add_argument("--image-dir", help="where the images of TRUTH lie; default: the pool's image folder")
    parser.add_argument("--images", type=int, default=50, help="how many to reveal")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--share", type=float, default=0.3, help="of the config's own length, for each fine-tuning")
    args = parser.parse_args(argv)
    settle_stack()
    try:
        print(compare(args))
    except MmsslError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
