"""What a weights file of ours says about its own use. It is JSON, under `meta["deploy"]`."""

from __future__ import annotations

import copy
import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
from mmengine.config import Config

from mmssl.compat.config_tree import dicts_in
from mmssl.errors import MmsslError
from mmssl.evaluation.operating import DEFAULT_CONFIDENCE
from mmssl.io.records import Id
from mmssl.mmconfig.model import skip_pretrained
from mmssl.mmconfig.pipelines import inference_leaf

_TUPLE = "()"  # the stack tells tuples from lists, and JSON does not


class Manifest(msgspec.Struct):
    """`category_ids` and `confidences` go by label. The rest is data from a file: build it only once it is vetted."""

    scope: str
    model: dict[str, Any]
    pipeline: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=2)]
    category_ids: list[Id]
    confidences: list[float]

    @staticmethod
    def of(cfg: Config, class_count: int) -> Manifest:
        """With ids from 1, and the default confidence."""
        skip_pretrained(model := copy.deepcopy(cfg.model))
        for part in list(dicts_in(model)):
            part.pop("init_cfg", None)
        settings = cfg.get("default_scope") or "mmdet", model, list(inference_leaf(cfg)["pipeline"])
        return Manifest(*settings, list(range(1, class_count + 1)), [DEFAULT_CONFIDENCE] * class_count)

    def text(self) -> str:
        return json.dumps(_tagged(msgspec.structs.asdict(self)))

    def config(self) -> Config:
        loader = dict(dataset=dict(pipeline=self.pipeline))
        return Config(dict(default_scope=self.scope, model=self.model, test_dataloader=loader))


def stored_manifest(checkpoint: dict, path: Path) -> Manifest | None:
    meta = checkpoint.get("meta")
    if not isinstance(meta, dict) or "deploy" not in meta:
        return None
    try:
        content = json.loads(meta["deploy"], object_hook=lambda part: tuple(part[_TUPLE]) if _TUPLE in part else part)
        return msgspec.convert(content, Manifest)
    except (TypeError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise MmsslError(f"The settings in {path} are damaged: {error}. Copy the file again.") from error


def _tagged(value: Any) -> Any:
    """What is not plain data becomes a part of a type that no vetting passes."""
    if isinstance(value, dict):
        return {str(key): _tagged(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_tagged, value))
    if isinstance(value, tuple | range):
        return {_TUPLE: list(map(_tagged, value))}
    if value is None or isinstance(value, str | int | float):
        return value
    return dict(type=f"<{getattr(value, '__name__', type(value).__name__)}>")
