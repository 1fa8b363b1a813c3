"""The demo's detector, trained with `FastMosaic` and with MMYOLO's transforms, on 400 generated scenes."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.augmentation import our_pipeline, stock_pipeline
from mmssl.compat.runner import fresh_runner
from mmssl.demo.dataset import write_dataset
from mmssl.mmconfig.loading import load_config
from mmssl.report.text import points

PIPELINES = {
    "FastMosaic": our_pipeline,
    "FastMosaic beyond its cache": partial(our_pipeline, cache_mb=0),
    "MMYOLO": stock_pipeline,
}
SEEDS, SIDE = range(4), 128
SETTINGS = {"input_size": SIDE, "batch_size": 8, "steps": 900, "log_level": "ERROR"}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(Path(scratch), {"labeled": 400, "val": 200})
        for seed in SEEDS:
            for name, pipeline in PIPELINES.items():
                settings = SETTINGS | {"data_root": scratch, "randomness.seed": seed}
                cfg = load_config("mmssl::demo/detector.py", settings, work_dir=scratch)
                cfg.train_dataloader.dataset.pipeline = pipeline(SIDE)
                with fresh_runner(cfg) as runner:
                    runner.train()
                    score = runner.message_hub.get_scalar("val/coco/mAP").current()
                print(f"{name}, seed {seed}: {points(score)} mAP", flush=True)


if __name__ == "__main__":
    main()
