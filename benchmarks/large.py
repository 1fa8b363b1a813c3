"""Scaled-YOLOv4 P7 at the paper's size, on a GPU: a training step, and the paper's five views of an image."""

from __future__ import annotations

import tempfile
from pathlib import Path

import torch
from mmdet.apis import inference_detector
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.optim import AmpOptimWrapper
from mmengine.registry import DATASETS, init_default_scope
from mmyolo.datasets import yolov5_collate

from benchmarks.timing import Row, agree_within, side_by_side
from benchmarks.workloads import seeded, wall_time, write_photos
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.labeling.ensemble import ImagePredictions
from mmssl.labeling.labeler import Labeler, LabelingData
from mmssl.labeling.options import SCORE_FLOOR
from mmssl.mmconfig.datasets import named_classes
from mmssl.mmconfig.loading import load_config
from mmssl.models.loading import build_model
from mmssl.run.standalone import configured_labeling
from mmssl.teachers.base import TeacherSpec
from mmssl.teachers.opening import first_frame
from mmssl.training.optim import build_tuned_wrapper

STEPS, IMAGES = 5, 16


def training_row(cfg: Config, photos: Path) -> Row:
    dataset = DATASETS.build(
        dict(
            type="mmssl.PseudoLabelDataset",
            ann_file=photos / "boxes.json",
            data_prefix=dict(img=str(photos / "images")),
            pipeline=[cfg.strong, cfg.pack],
        )
    )
    batch = seeded(lambda: yolov5_collate([dataset[index] for index in range(cfg.batch_size)]))()

    def measure(wrapper_type) -> tuple[float, float, float]:
        """The seconds of a step, the first loss, and the peak memory in GB."""
        model = seeded(lambda: build_model(cfg.model))().cuda()
        wrapper = wrapper_type(optimizer=torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.937))
        losses = [model.train_step(batch, wrapper)["loss"].item() for _ in range(3)]
        torch.cuda.reset_peak_memory_stats()
        start = wall_time()
        for _ in range(STEPS):
            model.train_step(batch, wrapper)
        return (wall_time() - start) / STEPS, losses[0], torch.cuda.max_memory_allocated() / 1e9

    (ours, our_loss, our_memory), (peer, peer_loss, peer_memory) = map(measure, (build_tuned_wrapper, AmpOptimWrapper))
    facts = agree_within(abs(our_loss / peer_loss - 1), 0.05, "relative losses")
    job = f"A step of P7 on {cfg.batch_size} images at {cfg.input_size}, with activation checkpointing"
    return Row(job, "MMEngine's AMP", ours, peer, f"{facts}; {our_memory:.0f} GB against {peer_memory:.0f} GB")


def labeling_row(cfg: Config, photos: Path) -> Row:
    model = build_model(cfg.model, score_floor=SCORE_FLOOR)
    model.init_weights()
    torch.save(model.state_dict(), photos / "p7.pth")
    model.cfg, rpg, images = cfg, configured_labeling(cfg), list(iter_pool(photos / "images"))
    model.cuda().eval()
    classes = named_classes(cfg)
    labeler = Labeler(rpg, LabelingData(PoolIndex.build(images, photos), classes, tuple(range(len(classes)))))
    votes = labeler.open([TeacherSpec(cfg, photos / "p7.pth", classes)], first_frame([images[0].path]))
    ensemble = labeler.ensemble(votes, photos, SCORE_FLOOR)
    load, resize, pad, _ = cfg.test_dataloader.dataset.pipeline
    pipelines = [
        Compose([load, {**resize, "scale": (size, size)}, pad, dict(type="mmdet.PackDetInputs")]) for size in rpg.sizes
    ]
    ours, peer = side_by_side(
        lambda: list(ensemble.run(map(ImagePredictions, images), len(rpg.sizes))),
        lambda: [inference_detector(model, image.path, pipeline) for image in images for pipeline in pipelines],
        rounds=2,
        clock=wall_time,
    )
    job, facts = "P7's five views of a 1080p image, fused by ensemble-boxes", "not compared: the weights are untrained"
    peer_name = "`inference_detector` per view, without fusion"
    return Row(job, peer_name, ours.seconds / IMAGES, peer.seconds / IMAGES, facts)


def rows() -> list[Row]:
    if not torch.cuda.is_available():
        print("There is no GPU, so P7 is left out.")
        return []
    init_default_scope("mmyolo")
    cfg = load_config("mmssl::sslad/p7_self_training.py")
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_photos(Path(scratch), IMAGES, (1920, 1080))
        return [training_row(cfg, photos), labeling_row(cfg, photos)]
