"""Building a trained detector from a config and a checkpoint."""

from __future__ import annotations

import copy
import json
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config, ConfigDict
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from torch import nn

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.compat.config_tree import dicts_in
from mmssl.errors import MmsslError
from mmssl.io.files import listing
from mmssl.mmconfig.loading import CONFIGS, read_config
from mmssl.training.stage_config import skip_pretrained


def lift_caps(model_cfg: dict, max_boxes: int = 0, score_floor: float | None = None) -> None:
    """Let a model give at least `max_boxes` an image, down to `score_floor`."""
    for part in dicts_in(model_cfg.get("test_cfg")):
        if "nms" in part:  # without NMS, the number of queries is the limit
            part.update({key: max(part[key], max_boxes) for key in ("max_per_img", "nms_pre") if part.get(key, 0) > 0})
        if "score_thr" in part and score_floor is not None:
            part["score_thr"] = score_floor


def build_model(model_cfg: dict, **limits: Any) -> nn.Module:
    """An untrained model, with the `limits` of `lift_caps`."""
    model_cfg = ConfigDict(copy.deepcopy(model_cfg))
    skip_pretrained(model_cfg)
    lift_caps(model_cfg, **limits)
    return revert_sync_batchnorm(MODELS.build(model_cfg))


def plain_weights(checkpoint: dict) -> dict[str, torch.Tensor]:
    state = checkpoint.get("state_dict", checkpoint)
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items() if torch.is_tensor(tensor)}


def misfits(model: nn.Module, weights: dict[str, torch.Tensor]) -> list[str]:
    """The tensors that only one side has, or that differ in shape."""
    shapes = [{name: tensor.shape for name, tensor in side.items()} for side in (model.state_dict(), weights)]
    names = [name for name in {**shapes[0], **shapes[1]} if not name.startswith("data_preprocessor.")]
    return [name for name in names if shapes[0].get(name) != shapes[1].get(name) and "num_batches" not in name]


def load_detector(cfg: Config, path: str | Path, any_of_ours: bool = False, **limits: Any) -> nn.Module:
    """The detector in eval mode on this rank's device. Every tensor must fit.

    With `any_of_ours`, a checkpoint that a run made of another of our seven detectors brings its own structure.
    """
    checkpoint = read_checkpoint(path)
    weights = plain_weights(checkpoint)
    model = build_model(cfg.model, **limits)
    if any_of_ours and misfits(model, weights) and (stored := _stored_model(checkpoint)):
        model = build_model(stored, **limits)
    if wrong := misfits(model, weights):
        raise MmsslError(
            f"{path} does not fit the config's model: {len(wrong)} tensors are missing, unknown or of another shape, "
            f"such as {listing(wrong, 3)}. Use the config that it was trained with."
        )
    if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
        raise MmsslError(f"{path} holds weights that are not finite: its training diverged.")
    model.load_state_dict(weights, strict=False)
    return model.to(get_device(), memory_format=torch.channels_last).eval()


def _stored_model(checkpoint: dict) -> dict | None:
    """The model config in a checkpoint, if it uses no word that our own model configs do not.

    Numbers are harmless, but MMEngine imports and mmcv evaluates some of a config's strings.
    """

    def words(node: Any) -> set[str]:
        if isinstance(node, dict):
            return words(list(node.items()))
        return (
            {node}
            if isinstance(node, str)
            else set().union(*map(words, node))
            if isinstance(node, list | tuple)
            else set()
        )

    try:
        stored = json.loads(checkpoint["meta"]["model"])
    except (KeyError, TypeError, ValueError):
        return None
    known = words([read_config(file).model for file in (CONFIGS / "_base_" / "models").glob("*.py")])
    return stored if words(stored) <= known | {"use_syncbn"} else None
