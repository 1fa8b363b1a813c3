"""The peer of `benchmarks.comparison`: MMDetection's `SemiBaseDetector` with its `MeanTeacherHook`.

It starts from our first teacher, and has the config's own pipeline, optimiser, batch and speed-ups. The student sees
the teacher's sample under the colour changes and erasing of MMDetection's semi-supervised configs.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.config import Config

from benchmarks.comparison_table import Run
from mmssl.checkpoints.writing import write_checkpoint
from mmssl.compat.runner import fresh_runner, unwrap
from mmssl.evaluation.scoring import score
from mmssl.io.images import image_size
from mmssl.io.records import Annotations, LabeledImage
from mmssl.mmconfig.datasets import our_leaf
from mmssl.mmconfig.loading import copy_config, read_config
from mmssl.mmconfig.model import skip_pretrained
from mmssl.mmconfig.stretch import stretch
from mmssl.models.tuning import Tuning, tuned_features
from mmssl.registry import TRANSFORMS
from mmssl.report.text import points
from mmssl.run.folder import WEIGHTS_FILE
from mmssl.run.scoring import Found, detect
from mmssl.run.setup import RunSetup
from mmssl.run.steps import write_inputs

PARTS = ("cfg", "dataloader", "evaluator")
TRIAL_STEPS = 20
BRANCHES = ["sup", "unsup_teacher", "unsup_student"]
LABELED_SHARE, TEACHER_MEMORY = 0.35, 0.1  # the second as a share of the steps


class Setting(NamedTuple):
    """The score from which a box is a label, and whether the student's view has its colours changed."""

    threshold: float
    recolours: bool


SETTINGS = (Setting(0.3, False), Setting(0.3, True), Setting(0.5, True), Setting(0.15, True))


@TRANSFORMS.register_module()
class AsOriginal(BaseTransform):
    """Declares a finished sample to be the image from which both views are made."""

    def transform(self, results: dict) -> dict:
        image = np.ascontiguousarray(results["img"])
        geometry = dict(ori_shape=image.shape[:2], scale_factor=(1.0, 1.0), homography_matrix=np.eye(3, dtype="f"))
        return results | geometry | dict(img=image)


def peer_config(setup: RunSetup, folder: Path, steps: int, setting: Setting) -> Config:
    """For an iteration-based config whose pipeline ends with `PackDetInputs`."""
    cfg, batch = copy_config(setup.cfg), setup.cfg.train_dataloader.batch_size
    cfg.train_cfg = dict(type="IterBasedTrainLoop", max_iters=cfg.train_cfg.max_iters)
    stretch(cfg, 1, steps / cfg.train_cfg.max_iters)
    skip_pretrained(cfg.model)
    plain = dict(cfg.model.data_preprocessor, type="mmdet.DetDataPreprocessor")
    cfg.model = dict(
        type="mmdet.SemiBaseDetector",
        detector=cfg.model,
        data_preprocessor=dict(type="mmdet.MultiBranchDataPreprocessor", data_preprocessor=plain),
        semi_train_cfg=dict(cls_pseudo_thr=setting.threshold),
    )
    cfg.model.detector.test_cfg.score_thr = setting.threshold  # NMS need not see what the threshold drops

    colours = read_config("mmdet::_base_/datasets/semi_coco_detection.py").color_space
    colours = [[dict(type=f"mmdet.{step['type']}") for step in steps] for steps in colours]
    erasing = dict(type="mmdet.RandomErasing", n_patches=(1, 5), ratio=(0, 0.2))
    pack = dict(type="mmdet.PackDetInputs", meta_keys=("ori_shape", "img_shape", "scale_factor", "homography_matrix"))
    strong = [dict(type="mmdet.RandAugment", aug_space=colours, aug_num=1)] * setting.recolours + [erasing, pack]

    def dataset(file: Path, **branches: list[dict]) -> dict:
        own = our_leaf(cfg.train_dataloader.dataset, str(file), setup.classes)
        split = dict(type="mmdet.MultiBranch", branch_field=BRANCHES, **branches)
        return dict(own, pipeline=[*own.pipeline[:-1], dict(type="mmssl.AsOriginal"), split], filter_cfg=None)

    labeled = dataset(folder / "inputs" / "labeled.json", sup=[pack])
    pool = dataset(folder / "inputs" / "pool.json", unsup_teacher=[pack], unsup_student=strong)
    count = max(1, round(LABELED_SHARE * batch))
    cfg.train_dataloader = dict(
        batch_size=batch,
        num_workers=cfg.train_dataloader.get("num_workers", 0),
        sampler=dict(type="mmdet.MultiSourceSampler", batch_size=batch, source_ratio=[count, batch - count]),
        dataset=dict(type="ConcatDataset", datasets=[dict(labeled, oversample_rare=True), pool]),
    )
    cfg.optim_wrapper.type = "OptimWrapper"
    momentum = min(0.5, 1 / (TEACHER_MEMORY * steps))
    cfg.custom_hooks = [dict(type="mmdet.MeanTeacherHook", momentum=momentum, skip_buffer=False)]
    cfg.default_hooks = dict(checkpoint=None)
    cfg.update(dict.fromkeys(f"{split}_{part}" for split in ("val", "test") for part in PARTS))
    cfg.update(work_dir=str(folder), load_from=str(setup.trained(setup.plan[0]).checkpoint), randomness=dict(seed=0))
    return cfg


def train_peer(setup: RunSetup, folder: Path, steps: int, setting: Setting) -> float:
    """Write the teacher's weights into `folder`, and return the median seconds of a step."""
    assert setup.pool is not None
    empty = np.zeros((0, 4)), np.zeros(0, np.int64), np.zeros(0, bool)
    images = [LabeledImage(n, i.path, i.file_name, *image_size(i.path), *empty) for n, i in enumerate(setup.pool.pool)]
    write_inputs(folder, labeled=setup.data.labeled, pool=replace(setup.data.labeled, images=images))
    with fresh_runner(peer_config(setup, folder, steps, setting)) as runner:
        model, tuning = unwrap(runner.model).to(memory_format=torch.channels_last), Tuning(True, True, True)
        with tuned_features(model.student, tuning), tuned_features(model.teacher, tuning):
            runner.train()
        write_checkpoint(folder / WEIGHTS_FILE, dict(state_dict=model.teacher.state_dict(), meta={}))
        return float(np.median(runner.message_hub.get_scalar("train/time").data[0]))


def mean_teacher(setup: RunSetup, home: Path, seconds: float, images: Annotations) -> Run:
    """The peer after `seconds` of training, at the setting that does best on the hold-out."""
    data = setup.data

    def found(setting: Setting, images: Annotations) -> Found:
        folder = home / "mean_teacher_{}_{}".format(*setting)
        if not (folder / WEIGHTS_FILE).exists():
            steps = round(seconds / train_peer(setup, folder / "trial", TRIAL_STEPS, setting))
            train_peer(setup, folder, max(steps, TRIAL_STEPS), setting)
        spec = replace(setup.student, cfg=setup.cfg, checkpoint=folder / WEIGHTS_FILE)
        return detect(spec, images, folder / "inputs" / "scored.json", setup.upright)

    scores = {setting: score(data.holdout, found(setting, data.holdout), data.ious).mAP for setting in SETTINGS}
    print("The mean teacher on the hold-out:", *(f"{own}: {points(mAP)}" for own, mAP in scores.items()), sep="\n")
    best = max(scores, key=scores.get)
    return Run(scores[best], found(best, images))
