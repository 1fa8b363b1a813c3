"""Short fingerprints of settings, data and files, the same wherever they lie."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from mmssl.io.files import patiently
from mmssl.io.records import Annotations

_END_BYTES = 4096
_COMPRESSED = (b"\xff\xd8", b"\x89PNG", b"RIFF")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_text).encode()).hexdigest()[:16]


def _text(value: Any) -> str:
    """A function's own text would hold its address."""
    return f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else str(value)


def file_digest(path: str | Path) -> str:
    status = os.stat(path)
    return _file_digest(os.fspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=64)
def _file_digest(path: str, *state: int) -> str:
    content = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            content.update(block)
    return content.hexdigest()[:16]


def image_key(path: str, ends_only: bool = False) -> int:
    """A positive number for an image file's content, or 0 if the file cannot be opened.

    Any change to a JPEG, PNG or WebP image shows in its length or at its ends, so only other formats are read whole.
    `ends_only` is for other compressed files, such as videos.
    """

    def read() -> int:
        with open(path, "rb", buffering=0) as file:
            start, size = file.read(_END_BYTES), os.fstat(file.fileno()).st_size
            content = hashlib.sha256(start + size.to_bytes(8, "big"))
            if ends_only or start.startswith(_COMPRESSED):
                file.seek(max(len(start), size - _END_BYTES))
            while block := file.read(2**20):
                content.update(block)
        return int.from_bytes(content.digest()[:7], "big") + 1

    try:
        return patiently(read)
    except OSError:
        return 0


def annotations_digest(annotations: Annotations) -> str:
    """Of the classes, the boxes, and the images' names and lengths."""
    images = [
        digest([Path(i.path).name, os.path.getsize(i.path), i.boxes.tolist(), i.labels.tolist(), i.ignore.tolist()])
        for i in annotations.images
    ]
    return digest([annotations.classes, images])


def content_digest(annotations: Annotations) -> str:
    """Of what the image files hold."""
    return digest([image_key(image.path) for image in annotations.images])
