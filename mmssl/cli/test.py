"""Score a checkpoint on a config's test set."""

import argparse

from mmssl.cli.common import add_config_options, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("checkpoint", metavar="CHECKPOINT")
    parser.add_argument("--work-dir", metavar="DIR", help="for the log")
    parser.add_argument("--out", metavar="FILE.pkl", help="dump the predictions, as MMDetection does")
    parser.add_argument("--json-prefix", metavar="PREFIX", help="write PREFIX.bbox.json and score nothing")
    parser.add_argument("--show", action="store_true", help="show the predictions")
    parser.add_argument("--show-dir", metavar="DIR", help="save images with the predictions drawn")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each image")
    add_config_options(parser)


def run(args: argparse.Namespace) -> None:
    cfg = load(args)
    from mmssl.run.testing import test

    drawing = dict(draw=True, show=args.show, wait_time=args.wait_time, test_out_dir=args.show_dir)
    test(cfg, args.checkpoint, args.out, args.json_prefix, drawing if args.show or args.show_dir else None)
