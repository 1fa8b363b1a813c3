"""Predict with one or more checkpoints at several sizes, and write fused COCO results."""

import argparse

from mmssl.cli.common import add_ensemble_arguments, load_ensemble


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ensemble_arguments(parser)
    parser.add_argument(
        "--images", metavar="PATH", nargs="+", required=True, help="a folder, or a COCO file whose ids are kept"
    )


def run(args: argparse.Namespace) -> None:
    rpg, members = load_ensemble(args, args.images)
    from mmssl.run.standalone import predict

    predict(rpg, members, args.images, args.image_dir, args.out)
