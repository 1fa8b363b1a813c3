"""Predict with one or more teachers at several sizes, and write fused COCO results."""

import argparse

from mmssl.cli.common import add_ensemble_arguments, ensemble_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ensemble_arguments(parser)
    parser.add_argument(
        "--images", metavar="PATH", nargs="+", required=True, help="a folder, or a COCO file whose ids are kept"
    )


def run(args: argparse.Namespace) -> None:
    arguments = ensemble_arguments(args)
    from mmssl import api

    api.predict(images=args.images, **arguments)
