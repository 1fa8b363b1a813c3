"""The run folder's own JSON files, which carry the version of their format."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from mmssl.errors import MmsslError
from mmssl.io.atomic import write_json
from mmssl.io.migrations import upgraded
from mmssl.io.ownership import foreign_file

FORMAT_VERSION = 4
_OPENING = b'{\n "format_version"'
_Record = TypeVar("_Record", bound=msgspec.Struct)


class Damaged(MmsslError):
    """A file of ours that is cut off."""


def write_versioned(path: Path, record: msgspec.Struct) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **msgspec.to_builtins(record)})


def read_versioned(path: Path, kind: type[_Record]) -> _Record | None:
    """The content, or None if there is no such file. Another program's file of that name is an error."""
    if not path.exists():
        return None
    text = path.read_bytes()
    try:
        content = json.loads(text)
        version = content["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        if isinstance(error, ValueError) and _OPENING.startswith(text[: len(_OPENING)].rstrip(b"\0")):
            raise Damaged(f"{path} is damaged: {error}. `mmssl train` writes it again.") from error
        raise foreign_file(path, "Use another folder.") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise MmsslError(
            f"{path} has format {version}, and this mmssl reads formats up to {FORMAT_VERSION}. "
            "Upgrade mmssl, or use another folder."
        )
    try:
        return msgspec.convert(upgraded(kind, content), kind)
    except msgspec.ValidationError as error:
        raise Damaged(f"{path} is damaged: {error}. `mmssl train` writes it again.") from error
