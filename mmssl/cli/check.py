"""Check the stack, a config and its data, rehearse each kind of stage, and print the plan."""

import argparse

from mmssl.cli.common import add_config_options, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--ranks", type=int, default=1, metavar="N", help="count steps for this many GPUs")
    add_config_options(parser, distributed=False)


def run(args: argparse.Namespace) -> None:
    cfg = load(args)
    from mmssl import api

    for line in api.check(cfg, args.ranks):
        print(line, flush=True)
