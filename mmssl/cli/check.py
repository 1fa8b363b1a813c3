"""Check the stack, a config and its data, and print the plan. Trains nothing."""

import argparse
import tempfile
from pathlib import Path

from mmssl.cli.common import add_config_options, load
from mmssl.errors import MmsslError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--ranks", type=int, default=1, metavar="N", help="count steps for this many GPUs")
    add_config_options(parser, distributed=False)


def run(args: argparse.Namespace) -> None:
    cfg = load(args)
    from mmssl.mmconfig.loading import is_self_training
    from mmssl.run.check import describe_run

    if args.ranks < 1:
        raise MmsslError("--ranks must be at least 1.")
    if not is_self_training(cfg):
        raise MmsslError(
            f"{args.config} is no self-training config. Add custom_imports = dict(imports=['mmssl']) and "
            "train_cfg = dict(type='mmssl.SelfTrainingLoop', unlabeled='data/pool/')."
        )
    with tempfile.TemporaryDirectory() as scratch:
        for line in describe_run(cfg, args.ranks, Path(scratch)):
            print(line, flush=True)
