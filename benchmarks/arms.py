"""What `benchmarks.comparison` compares, as changes to a config's `train_cfg`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmssl.io.annotations import read_annotations
from mmssl.labeling.ensemble import Member
from mmssl.labeling.labeler import DEFAULT_WEIGHTS, Context, RPGHook
from mmssl.labeling.pool_pass import Labels
from mmssl.mmconfig.loading import read_config
from mmssl.registry import HOOKS

PAPER_KEPT_PER_LABELED = 1.2  # 12,000 pool images beside 10,000 labelled ones
MAIN_ARMS = ("ours", "paper", "paper_all", "true_boxes")
ABLATIONS: dict[str, dict[str, Any]] = {
    "no_focus": dict(rpg=dict(size_weights=DEFAULT_WEIGHTS)),
    "no_pyramid": dict(rpg=dict(sizes=(0.8125, 1.0, 1.1875), size_weights=(1, 2, 1))),
    "no_flip": dict(rpg=dict(flip=False)),
    "no_one_vote": dict(rpg=dict(fusion=dict(type="mmssl.EnsembleBoxesFusion"))),
    "no_uncertain": dict(rpg=dict(filter=dict(uncertain_thresholds=False))),
    "no_share": dict(labeled_share=None),
    "no_finish": dict(labeled_finish=0),
    "no_oversampling": dict(oversample_rare=False),
    "no_averaging": dict(average_rounds=False),
    "with_earlier": dict(rpg=dict(earlier_weight=1.0)),
}


@HOOKS.register_module()
class TrueBoxes(RPGHook):
    """The ceiling: the pool's withheld boxes in place of pseudo-labels. Nothing but this comparison uses it."""

    def __init__(self, truth: str, **settings: Any) -> None:
        super().__init__(**settings)
        self.truth = truth

    def label(self, members: Sequence[Member], context: Context, folder: Path) -> Labels:
        truth = read_annotations(self.truth, self.image_dir, context.classes)
        return Labels(truth, replace(truth, images=[]), {})


def paper_settings(num_images: int | None) -> dict[str, Any]:
    """The paper's labelling and sampling. What needs no pool, and so the baseline has, it has as well.

    The paper's thresholds belong to its own teacher. The box thresholds are set for ours on the hold-out, as our own
    are, and the image thresholds keep `num_images`, or every image with a label.
    """
    paper = read_config("mmssl::sslad/p7_self_training.py")
    rpg = {key: paper.train_cfg.rpg[key] for key in ("size_weights", "flip", "earlier_weight", "fusion")}
    rpg["sizes"] = [size / paper.input_size for size in paper.train_cfg.rpg.sizes]
    rpg["filter"] = dict(num_images=num_images, image_share=None if num_images else 1.0, uncertain_thresholds=False)
    return dict(labeled_share=None, labeled_finish=0, rpg=rpg)


def arm_settings(arm: str, cfg: Config, truth: str, labeled: int) -> dict[str, Any]:
    if arm == "true_boxes":
        pool = str(cfg.train_cfg.unlabeled)
        image_dir = pool if Path(pool).is_dir() else cfg.train_cfg.get("image_dir")
        rpg = dict(type="mmssl.TrueBoxes", truth=truth, image_dir=image_dir)
        # MMEngine honours `_delete_` only where there is something to delete.
        return dict(baseline=False, pool_truth=None, rpg=dict(rpg, _delete_=True) if "rpg" in cfg.train_cfg else rpg)
    if arm.startswith("paper"):
        return dict(paper_settings(round(PAPER_KEPT_PER_LABELED * labeled) if arm == "paper" else None), baseline=False)
    return dict(ABLATIONS[arm], baseline=False) if arm in ABLATIONS else {}
