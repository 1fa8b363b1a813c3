"""Label a pool with one or more teachers, and write a COCO file or a whole data set."""

import argparse

from mmssl.cli.common import add_ensemble_arguments, ensemble_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ensemble_arguments(parser)
    parser.add_argument(
        "--unlabeled",
        metavar="PATH",
        nargs="+",
        required=True,
        help="a folder, a video, a COCO file or a list of paths",
    )
    parser.add_argument(
        "--format",
        choices=("coco", "yolo", "voc"),
        help="make --out a folder for another trainer, with the images and without uncertain boxes",
    )


def run(args: argparse.Namespace) -> None:
    arguments = ensemble_arguments(args)
    from mmssl import api

    api.label(unlabeled=args.unlabeled, format=args.format, **arguments)
