"""Walking MMEngine configs, which copy each variable into every place that uses it."""

from collections.abc import Iterator
from typing import Any


def dicts_in(node: Any) -> Iterator[dict]:
    """Every dictionary in a nest of dictionaries, lists and tuples, outermost first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from dicts_in(child)


def type_name(part: dict) -> str:
    """A part's class name, without its scope."""
    kind = part.get("type", "")
    return kind.rpartition(".")[2] if isinstance(kind, str) else getattr(kind, "__name__", "")
