"""Write COCO results: those of a run's best.pth alone, or the fused ones of a config's teachers at several sizes."""

import argparse
from pathlib import Path

import mmssl
from mmssl.cli.common import add_ensemble_arguments, ensemble_arguments
from mmssl.errors import MmsslError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s WEIGHTS --images PATH --out FILE [--draw DIR]\n"
        "       %(prog)s CONFIG TEACHER [TEACHER ...] --images PATH --out FILE [options]"
    )
    add_ensemble_arguments(parser)
    next(action for action in parser._actions if action.dest == "teachers").required = False
    parser.add_argument(
        "--images", metavar="PATH", nargs="+", required=True, help="a folder, or a COCO file whose ids are kept"
    )
    parser.add_argument("--draw", metavar="DIR", type=Path, help="with WEIGHTS: draw the confident boxes here")
    parser.add_argument(
        "--config", dest="own_config", metavar="CONFIG", help="with WEIGHTS that cannot be run without it"
    )


def run(args: argparse.Namespace) -> None:
    if args.teachers:
        if args.draw or args.own_config:
            raise MmsslError("--draw and --config go with one weights file: mmssl predict best.pth --images ...")
        arguments = ensemble_arguments(args)
        from mmssl import api

        api.predict(images=args.images, **arguments)
    elif args.config.endswith(".py"):
        raise MmsslError(f"Name at least one teacher after {args.config}, or give a run's best.pth in its place.")
    elif args.sizes or args.class_map or args.cfg_options or args.launcher != "none":
        raise MmsslError(
            f"--sizes, --class-map, --cfg-options and --launcher need the form: mmssl predict CONFIG {args.config} ..."
        )
    else:
        detector = mmssl.load(args.config, args.own_config)
        from mmssl.deploy.predicting import predict_images

        predict_images(
            detector, args.images, args.image_dir, args.out, args.draw, 1 if args.video_fps is None else args.video_fps
        )
