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


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(Path(scratch), {"labeled": 400, "val": 200})
        for seed in (0, 1):
            for name, pipeline in PIPELINES.items():
                settings = {"data_root": scratch, "batch_size": 4, "randomness.seed": seed, "log_level": "ERROR"}
                cfg = load_config("mmssl::demo/detector.py", settings, work_dir=scratch)
                cfg.train_dataloader.dataset.pipeline = pipeline(192)
                with fresh_runner(cfg) as runner:
                    runner.train()
                    score = runner.message_hub.get_scalar("val/coco/mAP").current()
                print(f"{name}, seed {seed}: {points(score)} mAP", flush=True)


if __name__ == "__main__":
    main()
