"""OpenMMLab's usual arguments, for the commands that take a config."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmssl.errors import MmsslError

if TYPE_CHECKING:
    from mmengine.config import Config

    from mmssl.labeling.ensemble import Member


def add_config_options(parser: argparse.ArgumentParser, distributed: bool = True) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help='settings to override, such as data_root=my/data or train_cfg.rpg.sizes="[512,640]"',
    )
    if distributed:
        parser.add_argument("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
        parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help="set by the launcher")


def load(args: argparse.Namespace, path: str | None = None, work_dir: str | None = None) -> Config:
    from mmssl.compat.stack import check_stack

    check_stack()
    from mmengine.config import DictAction

    from mmssl.mmconfig.loading import load_config

    if wrong := [option for option in args.cfg_options if "=" not in option]:
        raise MmsslError(f"--cfg-options takes KEY=VALUE, not {wrong[0]!r}.")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, args.cfg_options)
    os.environ.setdefault("LOCAL_RANK", str(getattr(args, "local_rank", 0)))
    work_dir = work_dir or getattr(args, "work_dir", None)
    return load_config(path or args.config, parsed.options, getattr(args, "launcher", "none"), work_dir)


def add_ensemble_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument(
        "checkpoints", metavar="CHECKPOINT", nargs="+", help="a further config among them applies to those after it"
    )
    parser.add_argument("--image-dir", metavar="DIR", help="where the images of a COCO file or a list lie")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True)
    parser.add_argument("--sizes", nargs="+", type=int, metavar="PIXELS", help="the views' long sides")
    add_config_options(parser)


def load_ensemble(args: argparse.Namespace, inputs: list[str]) -> tuple[Any, list[Member]]:
    """The `RPGHook` of the first config, and the models."""
    if args.out.is_dir() or any(
        args.out.resolve() == Path(path).resolve() for path in [*inputs, args.config, *args.checkpoints]
    ):
        raise MmsslError(f"--out {args.out} is a folder or one of the inputs. Name a new file.")
    first = cfg = load(args)
    from mmengine.dist import init_dist, is_distributed

    from mmssl.io.classes import name_key
    from mmssl.mmconfig.datasets import head_classes, named_classes
    from mmssl.run.standalone import configured_rpg, member

    if args.launcher != "none" and not is_distributed():
        init_dist(args.launcher)
    members = []
    for path in args.checkpoints:
        if not path.endswith(".py"):
            members.append(member(cfg, path))
            continue
        cfg = load(args, path)
        classes = [(head_classes(one), list(map(name_key, named_classes(one) or ()))) for one in (first, cfg)]
        if classes[0] != classes[1]:
            raise MmsslError(f"{path} and {args.config} must have the same classes, in the same order.")
    if not members:
        raise MmsslError("Name at least one checkpoint.")
    return configured_rpg(first, args.sizes), members
