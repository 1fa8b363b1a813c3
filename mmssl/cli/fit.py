"""Train a detector from labelled and unlabelled folders, without a config."""

import argparse

from mmssl.cli.common import add_config_options, config_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labeled", metavar="PATH", required=True, help="a COCO, YOLO or Pascal VOC set")
    parser.add_argument("--unlabeled", metavar="PATH", nargs="+", required=True, help="folders, images or videos")
    parser.add_argument("--val", metavar="PATH", help="default: that of --labeled, or a share cut from it")
    parser.add_argument("--test", metavar="PATH", help="default: that of --labeled, if it has one")
    parser.add_argument("--model", choices=("small", "medium", "large"), default="small")
    parser.add_argument("--work-dir", metavar="DIR", required=True)
    parser.add_argument("--check", action="store_true", help="only write the config and check it")
    add_config_options(parser, distributed=False)


def run(args: argparse.Namespace) -> None:
    from mmssl.compat.stack import check_stack, settle_stack

    check_stack(needs_mmyolo=True)
    settle_stack()
    from mmssl import api

    arguments = args.labeled, args.unlabeled, args.work_dir, args.val, args.test, args.model, config_options(args)
    if args.check:
        print(*api.check(api.write_config(*arguments)), sep="\n")
    else:
        api.fit(*arguments)
