"""What a config's pipelines do, found by asking their steps."""

from __future__ import annotations

import copy
import tempfile
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import TRANSFORMS
from PIL import Image

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.errors import MmsslError


def leaves(dataset: dict) -> list[dict]:
    """The data sets inside any nest of wrappers."""
    inner = dataset.get("datasets") or ([dataset["dataset"]] if "dataset" in dataset else [])
    return [leaf for part in inner for leaf in leaves(part)] if inner else [dataset]


def inference_loader(cfg: Config) -> ConfigDict:
    loader = cfg.get("val_dataloader") or cfg.get("test_dataloader")
    if not loader:
        raise MmsslError("The config needs a val_dataloader or a test_dataloader, for its pipeline.")
    return loader


def inference_leaf(cfg: Config) -> dict:
    """The data set whose pipeline scores and labels."""
    return leaves(inference_loader(cfg).dataset)[0]


def trains_on_mirror_images(cfg: Config) -> bool:
    return any(
        ("Flip" in type_name(step) and step.get("direction", "horizontal") == "horizontal" and step.get("prob"))
        or (type_name(step) in ("FastMosaic", "CropMosaic") and step.get("flip_prob", 0.5))
        for step in dicts_in(cfg.get("train_dataloader"))
    )


def loads_upright(pipeline: list[Any]) -> bool:
    """Whether the first step applies an image's EXIF orientation, as it does unless it is told otherwise."""
    exif = Image.Exif()
    exif[0x0112] = 6
    with tempfile.NamedTemporaryFile(suffix=".jpg") as file:
        Image.new("RGB", (16, 8)).save(file.name, exif=exif.tobytes())
        try:
            return TRANSFORMS.build(copy.deepcopy(pipeline[0]))(dict(img_path=file.name))["img"].shape[:2] != (8, 16)
        except Exception:  # it is no loader of plain image files
            return True


def keep_meta(pipeline: list[dict], *keys: str) -> None:
    """Make the pipeline's packing step carry these keys too."""
    usual = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
    for step in pipeline:
        if type_name(step) == "PackDetInputs":
            step["meta_keys"] = tuple(dict.fromkeys([*step.get("meta_keys", usual), *keys]))
