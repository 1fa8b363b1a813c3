"""OpenMMLab's usual arguments, for the commands that take a config."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmssl.errors import MmsslError

if TYPE_CHECKING:
    from mmengine.config import Config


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


def config_options(args: argparse.Namespace) -> dict[str, Any]:
    from mmengine.config import DictAction

    if wrong := [option for option in args.cfg_options if "=" not in option]:
        raise MmsslError(f"--cfg-options takes KEY=VALUE, not {wrong[0]!r}.")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, args.cfg_options)
    return parsed.options


def start_stack() -> None:
    from mmssl.compat.stack import check_stack, settle_stack

    check_stack()
    settle_stack()
    from mmengine.logging import MMLogger

    from mmssl.compat.console import hide_chatter

    hide_chatter(MMLogger.get_current_instance())


def load(args: argparse.Namespace, path: str | None = None) -> Config:
    start_stack()
    from mmssl.mmconfig.loading import load_config

    os.environ.setdefault("LOCAL_RANK", str(getattr(args, "local_rank", 0)))
    launcher, work_dir = getattr(args, "launcher", "none"), getattr(args, "work_dir", None)
    return load_config(path or args.config, config_options(args), launcher, work_dir)


def add_ensemble_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument(
        "teachers",
        metavar="TEACHER",
        nargs="+",
        help="a checkpoint, or hf://OWNER/MODEL. A config applies to the checkpoints after it; alone, it is trained",
    )
    parser.add_argument("--image-dir", metavar="DIR", help="where the images of a COCO file or a list lie")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True)
    parser.add_argument("--sizes", nargs="+", type=int, metavar="PIXELS", help="the views' long sides")
    parser.add_argument(
        "--video-fps",
        type=float,
        metavar="RATE",
        help="frames to take from a second of video (default: the config's, or 1)",
    )
    parser.add_argument(
        "--class-map",
        nargs="+",
        action="extend",
        default=[],
        metavar="THEIRS=OURS",
        help="rename the classes of the teachers that have them, such as motorcycle=motorbike",
    )
    add_config_options(parser)


def ensemble_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Those that `api.label` and `api.predict` share."""
    cfg = load(args)
    from mmssl.teachers.huggingface import model_folder

    if wrong := [pair for pair in args.class_map if "=" not in pair]:
        raise MmsslError(f"--class-map takes THEIRS=OURS, not {wrong[0]!r}.")
    teachers: list[dict] = []
    config = None
    for word in args.teachers:
        if word.endswith(".py"):
            teachers.append(dict(config=(config := word)))
        elif model_folder(word):
            teachers.append(dict(checkpoint=word))
        else:
            teachers = [*(one for one in teachers if one != dict(config=config)), dict(config=config, checkpoint=word)]
    shared = dict(out=args.out, image_dir=args.image_dir, sizes=args.sizes, video_fps=args.video_fps)
    class_map = dict(pair.split("=", 1) for pair in args.class_map)
    return dict(shared, config=cfg, teachers=teachers, options=config_options(args), class_map=class_map)
