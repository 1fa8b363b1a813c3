"""The defaults where steps, and not labels, are the limit: each case beside its equal-steps baseline.

python -m benchmarks.short_schedules

`scenes` is the demo's detector with 120 labelled scenes. `yolov8` is MMYOLO's YOLOv8-n, from scratch on the steel
images at 160 pixels. Each config's own run has 600 steps.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from mmengine.config import Config, DictAction

from benchmarks.augmentation import stock_pipeline
from mmssl.api import train
from mmssl.demo.dataset import DEMO_SPLITS, write_dataset
from mmssl.mmconfig.loading import copy_config, load_config
from mmssl.mmconfig.model import set_head_classes
from mmssl.mmconfig.stretch import stretch

YOLOV8 = "mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py"
EPOCHS = 100  # of six steps


def scenes(home: Path) -> Config:
    write_dataset(home / "scenes", DEMO_SPLITS | {"labeled": 120})
    return load_config("mmssl::demo/self_training.py", {"data_root": f"{home / 'scenes'}/"})


def yolov8(home: Path) -> Config:
    """The stock model, optimiser, schedule and EMA, with the steel config's images."""
    cfg, steel = copy_config(load_config(YOLOV8)), load_config("mmssl::steel/self_training.py")
    set_head_classes(cfg, len(steel.classes))
    cfg.custom_hooks = [hook for hook in cfg.custom_hooks if "EMA" in hook.type]
    stretch(cfg, EPOCHS / cfg.train_cfg.max_epochs, EPOCHS / cfg.train_cfg.max_epochs)
    cfg.update({key: value for key, value in steel.items() if key.endswith(("_dataloader", "_evaluator"))})
    cfg.train_dataloader.dataset.pipeline = stock_pipeline(steel.input_size, mixup_prob=0)
    cfg.train_dataloader.sampler = dict(type="DefaultSampler")
    cfg.train_cfg = dict(steel.train_cfg, max_iters=None, max_epochs=EPOCHS, val_interval=EPOCHS)
    cfg.default_hooks.checkpoint.save_best, cfg.custom_imports = None, steel.custom_imports
    cfg.optim_wrapper.type = "mmssl.TunedOptimWrapper"  # as with --amp
    return cfg


CASES = {"scenes": scenes, "yolov8": yolov8}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/short_schedules"))
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    args = parser.parse_args()
    for name in args.cases:
        cfg = CASES[name](args.work_dir)
        cfg.merge_from_dict({"work_dir": str(args.work_dir / f"{name}_run"), **args.cfg_options})
        train(cfg)


if __name__ == "__main__":
    main()
