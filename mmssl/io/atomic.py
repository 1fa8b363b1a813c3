"""Files that are either whole or absent, whenever the process dies."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mmssl.errors import MmsslError

PARTIAL_FILES = f".*.{'[0-9a-f]' * 8}.partial"


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Open a hidden file that takes the place of `path` once the block has ended without error."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise MmsslError(
            f"Cannot write {path}: {error.strerror or error}. Finished files are unharmed; mend that and run again."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: str | Path, content: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False).encode(errors="replace"))


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left below `folder`. The caller must hold the folder's lock."""
    for partial in folder.rglob(PARTIAL_FILES):
        partial.unlink(missing_ok=True)
