"""Time each job beside its peer, and print the table for docs/results.md."""

import argparse
from pathlib import Path

from benchmarks import augmentation, deployment, fusion, labeling, large, scoring, training, video
from benchmarks.timing import table
from mmssl.api import train
from mmssl.io.pool import iter_pool
from mmssl.mmconfig.loading import load_config

JOBS = ("fusion", "scoring", "augmentation", "training", "labeling", "deployment", "video", "large")


def road_teachers(data_root: str, work_dir: str) -> list[Path]:
    """Five fold teachers; those that the road run has left are not trained again."""
    options = {"data_root": data_root, "train_cfg.num_teachers": 5, "train_cfg.num_rounds": 0}
    teachers = [Path(work_dir, f"teacher_{number}", "weights.pth") for number in range(1, 6)]
    if missing := [file.parent.name for file in teachers if not file.exists()]:
        train(load_config("mmssl::roads/self_training.py", {**options, "train_cfg.stages": missing}, work_dir=work_dir))
    return teachers


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--data-root", default="data/roads/", help="the road images, for training and labeling")
    parser.add_argument("--teachers", default="work_dirs/roads_teachers", help="where their five teachers are kept")
    parser.add_argument("--exhaustive", action="store_true", help="also measure screening's true recall (slow)")
    parser.add_argument("--weights", nargs="+", type=Path, help="road teachers to use in place of those five")
    parser.add_argument("--quick", action="store_true", help="fewer images for labeling, deployment and video")
    args = parser.parse_args()
    generated = dict(fusion=fusion, scoring=scoring, augmentation=augmentation, large=large)
    rows = [row for name, job in generated.items() if name in args.jobs for row in job.rows()]
    if "video" in args.jobs:
        rows += video.rows(args.quick)
    if not Path(args.data_root, "annotations").is_dir():
        print(f"There are no road images in {args.data_root}, so the jobs that need them are left out.")
    else:
        if "training" in args.jobs:
            rows += training.rows(args.data_root)
        if {"labeling", "deployment"} & set(args.jobs):
            cfg = load_config("mmssl::roads/self_training.py", {"data_root": args.data_root})
            pool = [image.path for image in iter_pool(cfg.train_cfg.unlabeled, cfg.train_cfg.image_dir)]
            teachers = args.weights or road_teachers(args.data_root, args.teachers)
            if "labeling" in args.jobs:
                rows += labeling.rows(cfg, teachers, pool, args.exhaustive, args.quick)
            if "deployment" in args.jobs:
                rows += deployment.rows("mmssl::roads/detector.py", teachers[0], pool[: 16 if args.quick else 160])
    print(table(rows))


if __name__ == "__main__":
    main()
