"""An epoch of stock YOLOv5-n on the road images, beside the same config on the tuned path."""

from __future__ import annotations

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor

from benchmarks.augmentation import our_pipeline, stock_pipeline
from benchmarks.timing import Row, agree_within
from benchmarks.workloads import wall_time
from mmssl.compat.config_tree import dicts_in
from mmssl.compat.runner import fresh_runner
from mmssl.mmconfig.loading import load_config, read_config

SIDE, BATCH, EPOCHS = 320, 16, 3


def time_epoch(data_root: str, tuned: bool, workers: int) -> tuple[float, float]:
    """The seconds of the quickest epoch, and the last one's mean loss."""
    with tempfile.TemporaryDirectory() as scratch:
        cfg = load_config("mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py", work_dir=scratch)
        classes = read_config("mmssl::roads/detector.py").classes
        for part in dicts_in(cfg.model):
            part.update({"num_classes": len(classes)} if "num_classes" in part else {})
        cfg.train_dataloader.update(batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0)
        cfg.train_dataloader.dataset.update(
            data_root=data_root,
            ann_file="annotations/labeled.json",
            data_prefix=dict(img="images"),
            metainfo=dict(classes=classes),
            pipeline=(our_pipeline if tuned else stock_pipeline)(SIDE),
        )
        if tuned:
            cfg.optim_wrapper.type = "mmssl.TunedOptimWrapper"
        cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, randomness=dict(seed=0), log_level="ERROR")
        cfg.train_cfg.max_epochs, cfg.default_hooks.checkpoint = EPOCHS, None
        with fresh_runner(cfg) as runner:
            marks = []
            runner.hooks[0].before_train_epoch = runner.hooks[0].after_train = lambda _: marks.append(wall_time())
            runner.train()
            loss = runner.message_hub.get_scalar("train/loss").mean(len(runner.train_dataloader))
    return min(end - start for start, end in zip(marks, marks[1:])), float(loss)  # noqa: RUF007


def rows(data_root: str) -> list[Row]:
    """Each side gets a process of its own, and the number of loader workers that suits it better."""

    def best(tuned: bool) -> tuple[float, float]:
        results = []
        for workers in (0, 2):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results.append(process.submit(time_epoch, data_root, tuned, workers).result())
        return min(results)

    (ours, our_loss), (peer, peer_loss) = best(True), best(False)
    agreement = agree_within(abs(our_loss / peer_loss - 1), 0.1, "relative losses")
    return [Row(f"An epoch of YOLOv5-n at {SIDE} on the road images", "the stock MMYOLO config", ours, peer, agreement)]
