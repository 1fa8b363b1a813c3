"""What `benchmarks.comparison` compares, as changes to a config's `train_cfg`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from mmssl.io.annotations import read_annotations
from mmssl.io.records import Annotations, Detections
from mmssl.io.results import write_results
from mmssl.labeling.options import DEFAULT_VIEWS
from mmssl.mmconfig.loading import read_config

PAPER_KEPT_PER_LABELED = 1.2  # 12,000 pool images beside 10,000 labelled ones
MAIN_ARMS = ("ours", "true_boxes", "no_foundation", "mean_teacher")
FURTHER_ARMS = ("fold_teachers", "paper", "paper_all")
# The defaults of version 0.3.0. This arm trains teachers of its own.
FOLD_TEACHERS = dict(num_folds=5, rotate_folds=True, adapt_share=False)
ABLATIONS: dict[str, dict[str, Any]] = {
    "no_focus": dict(rpg=dict(size_weights=DEFAULT_VIEWS["size_weights"])),
    "no_pyramid": dict(rpg=dict(sizes=(0.8125, 1.0, 1.1875), size_weights=(1, 2, 1))),
    "no_flip": dict(rpg=dict(flip=False)),
    "no_one_vote": dict(rpg=dict(fusion=dict(type="mmssl.EnsembleBoxesFusion"))),
    "no_soft_labels": dict(rpg=dict(soft=False)),
    "no_share": dict(labeled_share=None),
    "no_adapted_share": dict(adapt_share=False),
    "no_finish": dict(labeled_finish=0),
    "no_oversampling": dict(oversample_rare=False),
    "no_averaging": dict(average_rounds=False),
}


def true_box_settings(cfg: Config, truth: str, labeled: Annotations) -> dict[str, Any]:
    """The ceiling: the pool's withheld boxes as an outside vote that outweighs all others, and merges with none."""
    images, file = (
        read_annotations(truth, classes=labeled.classes).images,
        Path(f"{cfg.work_dir}_comparison/truth.json"),
    )
    boxes = [(i.id, Detections(i.boxes, np.ones(len(i.labels)), i.labels)[~i.ignore], i.file_name) for i in images]
    write_results(file, boxes, labeled.category_ids)
    selection = dict(box_thresholds=0.5, uncertain_thresholds=False, image_share=1.0, max_group_share=1.0)
    return dict(sizes=(1.0,), outside=dict(results=str(file), weight=1000), fusion=dict(iou_thr=1.0), filter=selection)


def paper_settings(num_images: int | None) -> dict[str, Any]:
    """The paper's labelling and sampling. What needs no pool, and so the baseline has, it has as well.

    The paper's thresholds belong to its own teacher. The box thresholds are set for ours on the hold-out, as our own
    are, and the image thresholds keep `num_images`, or every image with a label.
    """
    paper = read_config("mmssl::sslad/p7_self_training.py")
    rpg = {key: paper.train_cfg.rpg[key] for key in ("size_weights", "flip", "fusion")}
    rpg["sizes"] = [size / paper.input_size for size in paper.train_cfg.rpg.sizes]
    rpg["filter"] = dict(num_images=num_images, image_share=None if num_images else 1.0, uncertain_thresholds=False)
    return dict(labeled_share=None, labeled_finish=0, rpg=rpg)


def arm_settings(arm: str, cfg: Config, truth: str, labeled: Annotations) -> dict[str, Any]:
    if arm == "true_boxes":
        return dict(baseline=False, pool_truth=None, rpg=true_box_settings(cfg, truth, labeled))
    if arm == "fold_teachers":
        return dict(FOLD_TEACHERS, teachers=[], baseline=False, rpg=dict(soft=False, prune=False))
    if arm.startswith("paper"):
        return dict(
            paper_settings(round(PAPER_KEPT_PER_LABELED * len(labeled.images)) if arm == "paper" else None),
            baseline=False,
        )
    return dict(ABLATIONS.get(arm, {}), baseline=arm == "ours")
