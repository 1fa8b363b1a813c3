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
from mmssl.errors import MmsslError
from mmssl.io.files import listing
from mmssl.mmconfig.loading import CONFIGS, read_config, scope_of
from mmssl.mmconfig.model import lift_caps, skip_pretrained

Weights = dict[str, torch.Tensor]


def build_model(model_cfg: dict, **limits: Any) -> nn.Module:
    """An untrained model, with the `limits` of `lift_caps`."""
    model_cfg = ConfigDict(copy.deepcopy(model_cfg))
    skip_pretrained(model_cfg)
    lift_caps(model_cfg, **limits)
    return revert_sync_batchnorm(MODELS.build(model_cfg))


def plain_weights(checkpoint: dict) -> Weights:
    state = checkpoint.get("state_dict", checkpoint)
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items() if torch.is_tensor(tensor)}


def misfits(model: nn.Module, weights: Weights) -> list[str]:
    """The tensors that only one side has, or that differ in shape.

    A second name for one of the model's own tensors is no misfit: DDQ's head lends a part to its decoder in training.
    """
    own = model.state_dict().keys()
    by_tail = {name.partition(".")[2]: weights[name] for name in own if name in weights}
    twins = {name: by_tail.get(name.partition(".")[2]) for name in weights.keys() - own}
    weights = {name: one for name, one in weights.items() if twins.get(name) is None or not one.equal(twins[name])}
    shapes = [{name: tensor.shape for name, tensor in side.items()} for side in (model.state_dict(), weights)]
    names = [name for name in {**shapes[0], **shapes[1]} if not name.startswith("data_preprocessor.")]
    return [name for name in names if shapes[0].get(name) != shapes[1].get(name) and "num_batches" not in name]


def load_detector(cfg: Config, path: str | Path, **limits: Any) -> nn.Module:
    """The stock detector, in eval mode on this rank's device. Every tensor must fit."""
    weights = plain_weights(read_checkpoint(path))
    with scope_of(cfg):
        model = build_model(cfg.model, **limits)
    if wrong := misfits(model, weights):
        raise MmsslError(
            f"{path} does not fit the config's model: {len(wrong)} tensors are missing, unknown or of another shape, "
            f"such as {listing(wrong, 3)}. Give the config that it was trained with."
        )
    if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
        raise MmsslError(f"{path} holds weights that are not finite: its training diverged.")
    model.load_state_dict(weights, strict=False)
    model.to(get_device()).eval()
    return model


def stored_classes(checkpoint: dict) -> tuple[str, ...]:
    """The class names that MMEngine, or MMDetection 2, saved beside the weights."""
    meta = checkpoint["meta"] if isinstance(checkpoint.get("meta"), dict) else {}
    data = meta["dataset_meta"] if isinstance(meta.get("dataset_meta"), dict) else meta
    classes = data.get("classes") or data.get("CLASSES") or ()
    return tuple(map(str, classes)) if isinstance(classes, list | tuple) else (str(classes),)


def model_text(model_cfg: dict) -> str:
    """A model's config as our checkpoints hold it."""
    return json.dumps(ConfigDict(model_cfg).to_dict(), default=lambda value: getattr(value, "__name__", str(value)))


def stored_model(checkpoint: dict) -> dict | None:
    """The model config in a checkpoint of ours. It is data from the file: compare it, and build only `is_harmless`."""
    try:
        return dict(json.loads(checkpoint["meta"]["model"]))
    except (KeyError, TypeError, ValueError):
        return None


def is_harmless(model_cfg: dict) -> bool:
    """Whether it uses no word that our own model configs do not.

    Numbers are harmless, but MMEngine imports and mmcv evaluates some of a config's strings.
    """

    def words(node: Any) -> set[str]:
        if isinstance(node, dict):
            return words(list(node.items()))
        if isinstance(node, list | tuple):
            return set().union(*map(words, node))
        return {node} if isinstance(node, str) else set()

    known = words([read_config(file).model for file in (CONFIGS / "_base_" / "models").glob("*.py")])
    return words(model_cfg) <= known | {"use_syncbn"}
