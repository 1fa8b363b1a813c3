"""Train a config: the whole method if its loop is SelfTrainingLoop."""

from __future__ import annotations

import argparse

from mmssl.cli.common import add_config_options, load
from mmssl.errors import MmsslError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--work-dir", metavar="DIR", help="default: the config's, or work_dirs/CONFIG")
    parser.add_argument("--amp", action="store_true", help="train channels-last and in mixed precision")
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the rate with the total batch")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue an ordinary run; self-training always continues what its folder holds",
    )
    add_config_options(parser)


def run(args: argparse.Namespace) -> None:
    cfg = load(args)
    from mmssl import api
    from mmssl.mmconfig.loading import is_self_training

    if not cfg.get("train_cfg"):
        raise MmsslError(f"{args.config} has no train_cfg.")
    if args.amp and cfg.optim_wrapper.get("type", "OptimWrapper") == "OptimWrapper":
        cfg.optim_wrapper.type = "mmssl.TunedOptimWrapper"
    if args.auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise MmsslError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        cfg.auto_scale_lr.enable = True
    if not is_self_training(cfg):
        if args.resume:
            cfg.update(resume=True, load_from=None if args.resume == "auto" else args.resume)
    elif args.resume not in (None, "auto"):
        raise MmsslError("Each stage resumes its own checkpoint: give --resume without a file.")
    api.train(cfg)
