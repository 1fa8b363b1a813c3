"""Train a detector from labelled and unlabelled folders, without a config."""

import argparse

from mmssl.cli.common import add_config_options, config_options, start_stack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labeled", metavar="PATH", help="a COCO, YOLO or Pascal VOC set")
    parser.add_argument("--unlabeled", metavar="PATH", nargs="+", help="folders, images or videos")
    parser.add_argument("--val", metavar="PATH", help="default: that of --labeled, or a share cut from it")
    parser.add_argument("--test", metavar="PATH", help="default: that of --labeled, if it has one")
    parser.add_argument("--model", metavar="NAME", help="small (the default), medium, large, or a detector's config")
    parser.add_argument("--minutes", metavar="N", type=float, help="choose the run's length so that it takes this long")
    parser.add_argument(
        "--from", dest="earlier", metavar="RUN", help="go on from a finished run, with further labels or pool images"
    )
    parser.add_argument("--work-dir", metavar="DIR", required=True)
    parser.add_argument("--check", action="store_true", help="only write the config and check it")
    add_config_options(parser, distributed=False)


def run(args: argparse.Namespace) -> None:
    start_stack()
    from mmssl import api

    sets = args.labeled, args.unlabeled, args.work_dir, args.val, args.test
    arguments = *sets, args.model, config_options(args), args.minutes, args.earlier
    if args.check:
        for line in api.check(api.write_config(*arguments)):
            print(line, flush=True)
    else:
        api.fit(*arguments)
