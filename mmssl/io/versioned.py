"""The run folder's own JSON files, which carry the version of their format."""

import json
from pathlib import Path
from typing import Any

from mmssl.errors import MmsslError
from mmssl.io.atomic import write_json
from mmssl.io.migrations import upgraded

FORMAT_VERSION = 3


def write_versioned(path: Path, content: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **content})


def read_versioned(path: Path) -> dict[str, Any] | None:
    """The content, or None if there is no such file."""
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise MmsslError(f"{path} is damaged: {error}.") from error
    content = upgraded(path.name, content)
    if content.get("format_version") != FORMAT_VERSION:
        raise MmsslError(
            f"{path} has format {content.get('format_version')}, and this mmssl reads formats up to {FORMAT_VERSION}. "
            "Upgrade mmssl, or use another folder."
        )
    return content
