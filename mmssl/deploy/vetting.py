"""Whether settings from a weights file can be built without running what the file's author chose.

MMEngine imports any `type` that it does not know, mmcv evaluates some strings, and several parts open the files that
they are given. So a type must be one that the stack has registered, and other text must be a word for a known option.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Iterator
from typing import Any

from mmssl.compat.stack import check_stack
from mmssl.deploy.manifest import Manifest

_STACK = re.compile(r"(mmcv|mmdet|mmengine|mmyolo|mmssl|torch)\.")
_FETCHING = re.compile(r"language_models|text_transformers|glip|grounding|vlfusion|track|reid|\.mot\.|\.vis\.")
_SCOPES = ("mmengine", "mmdet", "mmyolo", "mmssl")
_OPERATORS = ("nms", "soft_nms", "RoIAlign", "RoIPool", "DeformRoIPoolPack", "ModulatedDeformRoIPoolPack")
_DECODERS = ("cv2", "pillow")
_CHOICES = dict(_scope_=_SCOPES, backend=_DECODERS, imdecode_backend=_DECODERS)
_OPTIONS = re.compile(
    "add_extra_convs|aggregation|anchor_type|arch|attention_type|bbox_format|bbox_reg_loss_type|block|box_format|"
    "box_type|color_type|direction|fusion_types|interpolation|iou_mode|meta_keys|method|mode|norm|order|padding_mode|"
    "pool_mode|pooling_type|position|query_scale_type|reduction|refine_type|resize_type|style|test_pad_mode|"
    "transform_method|upsample_mode"
)


def unvetted(manifest: Manifest) -> str | None:
    """The first setting that is not known to be harmless, if there is one."""
    if manifest.scope not in _SCOPES:
        return f"default_scope={manifest.scope!r}"
    settings = list(_leaves([manifest.model, manifest.pipeline], ""))
    needs_mmyolo = manifest.scope == "mmyolo" or any(
        str(value).startswith(("mmyolo", "mmssl")) for _, value in settings
    )
    check_stack(needs_mmyolo)
    parts = _stock_parts(_SCOPES if needs_mmyolo else _SCOPES[:2])

    def harmless(key: str, value: Any) -> bool:
        if key == "type":
            module, _, name = str(value).rpartition(".")
            if not module or module in _SCOPES:
                return name in dict(parts) or value in _OPERATORS
            # A pure-Python config gives a class's whole path. Looking among the loaded modules imports nothing.
            return module in sys.modules and any(vars(sys.modules[module]).get(name) is own for _, own in parts)
        if not isinstance(value, str):
            return True
        if key in _CHOICES:
            return value in _CHOICES[key]
        return bool(_OPTIONS.fullmatch(key) and re.fullmatch(r"[\w-]*", value))

    return next((f"{key}={value!r}"[:200] for key, value in settings if not harmless(key, value)), None)


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Each plain value, with the key that it stands under."""
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _leaves(value, name)
    elif isinstance(node, list | tuple) and key != "type":
        for value in node:
            yield from _leaves(value, key)
    else:
        yield key, node


def _stock_parts(scopes: tuple[str, ...]) -> list[tuple[str, Any]]:
    """The stack's own layers, helpers and transforms, with their registered names."""
    modules = [importlib.import_module(f"{scope}.registry") for scope in scopes]
    registries = [own for module in modules for own in (module.MODELS, module.TASK_UTILS, module.TRANSFORMS)]
    for registry in registries:
        registry.import_from_location()
    return [
        (name, part)
        for registry in registries
        for name, part in registry.module_dict.items()
        if _STACK.match(part.__module__) and not _FETCHING.search(part.__module__)
    ]
