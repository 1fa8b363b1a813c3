"""Training on the tuned path beside stock MMYOLO: an epoch on a CPU, and steps of larger models on a GPU."""

from __future__ import annotations

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config

from benchmarks.augmentation import our_pipeline, stock_pipeline
from benchmarks.timing import Row, agree_within
from benchmarks.workloads import wall_time, write_photos
from mmssl.compat.config_tree import dicts_in
from mmssl.compat.runner import fresh_runner
from mmssl.demo.scenes import CLASSES
from mmssl.mmconfig.loading import load_config, read_config

SIDE, BATCH, EPOCHS = 320, 16, 3
YOLOV5 = "mmyolo::yolov5/yolov5_{}-v61_syncbn_fast_8xb16-300e_coco.py"
LARGE_STEPS, LARGE_WORKERS, PHOTOS = 32, 8, 64  # the steps are those of a lap


class Training(NamedTuple):
    """The seconds of the quickest epoch or lap, the last one's mean loss, and the GPU's peak memory in GB."""

    seconds: float
    loss: float
    memory: float


def configure(cfg: Config, tuned: bool, side: int, batch: int, workers: int, **images: Any) -> Config:
    """Both sides get the config's model, optimiser and EMA, and strong augmentation of these images."""
    for part in dicts_in(cfg.model):
        part.update({"num_classes": len(images["metainfo"]["classes"])} if "num_classes" in part else {})
    cfg.train_dataloader.update(batch_size=batch, num_workers=workers, persistent_workers=workers > 0)
    cfg.train_dataloader.dataset.update(
        data_prefix=dict(img="images"), pipeline=(our_pipeline if tuned else stock_pipeline)(side), **images
    )
    if tuned:
        cfg.optim_wrapper.type = "mmssl.TunedOptimWrapper"
        cfg.custom_hooks.append(dict(type="mmssl.LeanStepHook"))
    elif torch.cuda.is_available():
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, randomness=dict(seed=0), log_level="ERROR")
    cfg.train_cfg.max_epochs, cfg.default_hooks.checkpoint = EPOCHS, None
    return cfg


def time_laps(cfg: Config, steps: int | None = None) -> Training:
    """A lap is an epoch, or this many steps within one, where no loader has to start again."""
    with tempfile.TemporaryDirectory() as cfg.work_dir, fresh_runner(cfg) as runner:
        marks, hook, lap = [], runner.hooks[0], steps or len(runner.train_dataloader)
        if steps:
            hook.after_train_iter = lambda *_, **__: (runner.iter + 1) % lap or marks.append(wall_time())
        else:
            hook.before_train_epoch = hook.after_train = lambda _: marks.append(wall_time())
        runner.train()
        loss = runner.message_hub.get_scalar("train/loss").mean(lap)
    memory = torch.cuda.max_memory_reserved() / 1e9 if torch.cuda.is_available() else 0
    return Training(min(end - start for start, end in zip(marks, marks[1:])), float(loss), memory)  # noqa: RUF007


def in_own_process(job: Callable[..., Training], *arguments: Any) -> Training:
    """The tuned path changes how a process allocates memory, from which the peer must not gain."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments).result()


def same_loss(ours: Training, peer: Training) -> str:
    return agree_within(abs(ours.loss / peer.loss - 1), 0.1, "relative losses")


def road_config(data_root: str, tuned: bool, workers: int) -> Config:
    metainfo = dict(classes=read_config("mmssl::roads/detector.py").classes)
    images = dict(data_root=data_root, ann_file="annotations/labeled.json", metainfo=metainfo)
    return configure(load_config(YOLOV5.format("n")), tuned, SIDE, BATCH, workers, **images)


def time_roads(data_root: str, tuned: bool, workers: int) -> Training:
    return time_laps(road_config(data_root, tuned, workers))


def rows(data_root: str) -> list[Row]:
    """Each side gets the number of loader workers that suits it better."""
    ours, peer = (min(in_own_process(time_roads, data_root, tuned, n) for n in (0, 2)) for tuned in (True, False))
    job = f"An epoch of YOLOv5-n at {SIDE} on the road images"
    return [Row(job, "the stock MMYOLO config", ours.seconds, peer.seconds, same_loss(ours, peer))]


class Large(NamedTuple):
    """`model` names one of ours, to train under YOLOv5's recipe. `overrides` go into the config of both sides."""

    name: str
    side: int
    batch: int
    model: str | None = None
    overrides: dict | None = None


LARGE = (Large("P7", 1536, 4, "mmssl::_base_/models/yolov4_p7.py"), Large("YOLOv5-s", 640, 16))


def time_large(job: Large, photos: Path, steps: int, workers: int, tuned: bool, compiled: bool) -> Training:
    cfg = load_config(YOLOV5.format("s"))
    if job.model:
        cfg.model = read_config(job.model).model
        cfg.model.backbone.with_cp = "auto" if tuned else False
    cfg.merge_from_dict(job.overrides or {})
    cfg.optim_wrapper.optimizer.batch_size_per_gpu = job.batch
    if compiled:
        cfg.optim_wrapper.compile = True
    images = dict(data_root=str(photos), ann_file="boxes.json", metainfo=dict(classes=CLASSES))
    cfg = configure(cfg, tuned, job.side, job.batch, workers, **images)
    samples, cfg.train_cfg.max_epochs = EPOCHS * steps * job.batch, 1
    cfg.train_dataloader.sampler = dict(type="mmssl.StageSampler", per_epoch=samples, total=samples, shuffle_seed=0)
    if tuned:  # a real set of such images is larger than the cache
        cfg.train_dataloader.dataset.pipeline = our_pipeline(job.side, cache_mb=0)
    return time_laps(cfg, steps)


def large_steps(
    jobs: tuple[Large, ...] = LARGE, compiled: bool = False, steps: int = LARGE_STEPS, workers: int = LARGE_WORKERS
) -> list[Row]:
    """The GPU rows: a whole step through a Runner, with its loader, hooks and EMA. `compiled` applies to our side."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_photos(Path(scratch), PHOTOS, (1920, 1080))
        for job in jobs:
            ours = in_own_process(time_large, job, photos, steps, workers, True, compiled)
            peer = in_own_process(time_large, job, photos, steps, workers, False, False)
            title = f"A step of {job.name} on {job.batch} images at {job.side}, with EMA and loader"
            facts = f"{same_loss(ours, peer)}; {ours.memory:.0f} GB against {peer.memory:.0f} GB"
            times = ours.seconds / steps, peer.seconds / steps
            found.append(Row(title + ", compiled" * compiled, "stock MMYOLO with AMP", *times, facts))
    return found
