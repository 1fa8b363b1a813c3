"""Label a pool with one or more checkpoints, and write a COCO file."""

import argparse

from mmssl.cli.common import add_ensemble_arguments, load_ensemble


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ensemble_arguments(parser)
    parser.add_argument(
        "--unlabeled", metavar="PATH", nargs="+", required=True, help="a folder, a COCO file or a list of paths"
    )


def run(args: argparse.Namespace) -> None:
    rpg, members = load_ensemble(args, args.unlabeled)
    from mmssl.run.standalone import label

    label(rpg, members, args.unlabeled, args.image_dir, args.out, args.out.with_name(f"{args.out.stem}_predictions"))
