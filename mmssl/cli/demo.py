"""Run the whole method on generated road scenes, in a few minutes on a CPU."""

import argparse
from pathlib import Path

from mmssl.cli.common import add_config_options, load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", metavar="DIR", default="work_dirs/demo", help="default: %(default)s")
    add_config_options(parser, distributed=False)


def run(args: argparse.Namespace) -> None:
    scenes = Path(args.work_dir, "scenes")
    cfg = load(args, "mmssl::demo/self_training.py")
    from mmssl import api
    from mmssl.demo.dataset import write_dataset
    from mmssl.mmconfig.variables import apply_settings

    cfg.data_root = str(scenes)
    apply_settings(cfg)
    print(f"Drawing road scenes into {scenes}.", flush=True)
    write_dataset(scenes)
    api.train(cfg)
