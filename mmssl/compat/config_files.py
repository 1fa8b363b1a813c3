"""MMEngine's `Config` has no hooks for finding and merging bases, and loses or misquotes values when it writes them."""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from mmengine.config import Config
from mmengine.config.lazy import LazyAttr, LazyObject

_WIDTH = 100


def finding_bases(locate: Callable[[str], str | None]) -> AbstractContextManager:
    """While this lasts, `locate` may give the path of each `_base_` name."""
    stock = Config._get_cfg_path

    def find(name: str, child: str) -> tuple[str, str | None]:
        return (path, None) if (path := locate(name)) else stock(name, child)

    return patch.object(Config, "_get_cfg_path", staticmethod(find))


def base_path(name: str) -> str:
    """The file that a `_base_` of this name would be."""
    return Config._get_cfg_path(name, "")[0]


def adapting_bases(adapt: Callable[[dict, Any], Any]) -> AbstractContextManager:
    """While this lasts, a child is merged into `adapt(child, base)`."""
    stock = Config._merge_a_into_b

    def merge(child: dict, base: Any, allow_list_keys: bool = False) -> dict:
        return stock(child, adapt(child, base), allow_list_keys)

    return patch.object(Config, "_merge_a_into_b", staticmethod(merge))


def resolve_imports(cfg: Config) -> None:
    """Replace what a pure-Python config imports: a part's class by its name, and all else by the thing itself.

    `Config.to_dict` would turn everything into names, which only registries look up again.
    """

    def resolved(node: Any, key: Any = None) -> Any:
        if isinstance(node, LazyObject | LazyAttr):
            value = node.build()
            return f"{node.module}.{node}" if key == "type" and isinstance(value, type) else value
        if isinstance(node, dict):
            return {name: resolved(value, name) for name, value in dict.items(node)}
        return type(node)(map(resolved, node)) if type(node) in (list, tuple) else node

    if imported := getattr(cfg, "_imported_names", None):
        for name, value in list(dict.items(cfg._cfg_dict)):
            if name not in imported:
                cfg[name] = resolved(value)


def config_text(cfg: Config) -> str:
    """In place of `pretty_text`, which is no Python where a key holds a quote."""
    return "".join(f"{name} = {_source(value, 0)}\n" for name, value in sorted(cfg.to_dict().items()))


def _source(value: Any, depth: int) -> str:
    if isinstance(value, dict):
        if all(isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key) for key in value):
            return _wrapped("dict(", [f"{key}={_source(item, depth + 1)}" for key, item in value.items()], ")", depth)
        return _wrapped("{", [f"{_source(k, 0)}: {_source(item, depth + 1)}" for k, item in value.items()], "}", depth)
    if isinstance(value, list | tuple):
        opening, closing = "[]" if isinstance(value, list) else ("(", ",)" if len(value) == 1 else ")")
        return _wrapped(opening, [_source(item, depth + 1) for item in value], closing, depth)
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
    if hasattr(value, "__qualname__"):
        return f"__import__('importlib').import_module({value.__module__!r}).{value.__name__.strip('<>')}"
    if hasattr(value, "tolist"):
        return _source(value.tolist(), depth)
    text = repr(value if value is None or type(value) in (bool, int, range) else str(value))
    return text.replace("{{", r"\x7b\x7b")  # MMEngine would fill in what follows


def _wrapped(opening: str, items: list[str], closing: str, depth: int) -> str:
    if len(line := opening + ", ".join(items) + closing) + 4 * depth <= _WIDTH and "\n" not in line:
        return line
    indent = "\n" + "    " * (depth + 1)
    return opening + indent + f",{indent}".join(items) + closing
