"""Dispatch to a subcommand, and turn a user's mistake into one message."""

from __future__ import annotations

import argparse
import importlib
import io
import sys
import warnings
from collections.abc import Sequence

from mmssl import __version__
from mmssl.errors import message_of

COMMANDS = ("fit", "train", "test", "demo", "check", "label", "predict", "export", "fuse", "eval", "report", "convert")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "mmssl", description="Semi-supervised object detection for MMDetection and MMYOLO."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"mmssl.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for category in (DeprecationWarning, FutureWarning):  # the stack's own, which users can do nothing about
        warnings.filterwarnings("ignore", category=category)
    warnings.filterwarnings("ignore", "Grad strides do not match")  # channels-last gradients under DDP
    try:
        args.run(args)
    except KeyboardInterrupt:
        print("mmssl: interrupted. The same command continues from here.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if (message := message_of(error)) is None:
            raise
        sys.exit(f"mmssl: error: {message}")
