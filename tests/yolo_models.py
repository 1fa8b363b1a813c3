"""Builds the seven detectors from their configs."""

from pathlib import Path

from mmengine import Config, DefaultScope
from mmengine.registry import MODELS

import mmssl  # noqa: F401  (supplies mmcv's operators)

ARCHS = ["yolov4_p5", "yolov4_p6", "yolov4_p7", "yolor_p6", "yolor_w6", "yolor_e6", "yolor_d6"]
NARROW = dict(widen_factor=0.0625, deepen_factor=0.1)


def model_config(arch, **settings):
    """Each setting replaces the key of that name in backbone, neck and head, as --cfg-options would."""
    config = Config.fromfile(Path(__file__).parents[1] / "configs" / "_base_" / "models" / f"{arch}.py")
    for part in ("backbone", "neck", "bbox_head"):
        config.merge_from_dict({f"model.{part}.{key}": settings[key] for key in settings if key in config.model[part]})
    return config.model


def build_detector(arch, **settings):
    with DefaultScope.overwrite_default_scope("mmyolo"):
        return MODELS.build(model_config(arch, **settings))
