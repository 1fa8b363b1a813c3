"""What a config's `model` is, and the edits that a trained one needs."""

from __future__ import annotations

from typing import Any

from mmengine.config import Config

from mmssl.compat.config_tree import dicts_in
from mmssl.errors import MmsslError


def head_classes(cfg: Config) -> int | None:
    """How many classes the model predicts. A proposal head's single class does not count."""
    return max((part["num_classes"] for part in dicts_in(cfg.model) if "num_classes" in part), default=None)


def set_head_classes(cfg: Config, count: int) -> None:
    old = head_classes(cfg)
    for part in dicts_in([cfg.model, cfg.get("custom_hooks")]):
        if part.get("num_classes", 0) == old:
            part["num_classes"] = count


def skip_pretrained(model: dict) -> None:
    """Nothing needs downloading for a model whose weights are about to be loaded."""
    for part in list(dicts_in(model)):
        if any("checkpoint" in init for init in dicts_in(part.get("init_cfg"))):
            part["init_cfg"] = None
        if part.get("pretrained"):
            part["pretrained"] = None if isinstance(part["pretrained"], str) else False


def lift_caps(model_cfg: dict, max_boxes: int = 0, score_floor: float | None = None, crowd: int = 0) -> None:
    """Let a model give at least `max_boxes` an image, down to `score_floor`.

    More candidates or proposals would change the boxes that it gives now, so those rise only to hold a `crowd`.
    """
    settings = model_cfg.get("test_cfg")
    for part in dicts_in(settings):
        if "nms" in part:  # without NMS, the number of queries is the limit
            proposes = isinstance(settings, dict) and part is settings.get("rpn")
            least = dict(nms_pre=crowd, max_per_img=crowd if proposes else max(crowd, max_boxes))
            part.update({key: max(part[key], count) for key, count in least.items() if part.get(key, 0) > 0})
        if "score_thr" in part and score_floor is not None:
            part["score_thr"] = score_floor


def beyond_boxes(cfg: Config) -> str | None:
    """The setting by which a config asks for masks or keypoints, if it does. Outlines to tighten boxes are fine."""
    for part in dicts_in([cfg.model, cfg.get("train_dataloader")]):
        for key in ("mask_head", "panoptic_head", "loss_mask", "loss_pose", "with_seg", "with_keypoints"):
            if part.get(key):
                return key
    return None


def refuse_beyond_boxes(cfg: Config) -> None:
    if key := beyond_boxes(cfg):
        raise MmsslError(f"mmssl labels boxes only, but this config needs masks or keypoints: it has `{key}`.")
    if "semi_train_cfg" in cfg.model:
        raise MmsslError("This config is a semi-supervised method of its own. Give mmssl the detector inside it.")
    if any(part.get("proposal_file") for part in dicts_in(cfg.get("train_dataloader"))):
        raise MmsslError("This detector reads its proposals from `proposal_file`, which has none for the pool.")


def portable(value: Any) -> Any:
    """A setting without what differs from launcher to launcher or changes no result."""
    if isinstance(value, dict):
        skipped = ("_scope_", "use_syncbn", "with_cp", "cache_mb")
        return {str(key): portable(item) for key, item in value.items() if key not in skipped}
    if isinstance(value, list | tuple):
        return list(map(portable, value))
    return "BN" if isinstance(value, str) and value == "SyncBN" else value
