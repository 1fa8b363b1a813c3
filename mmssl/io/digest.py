"""Short fingerprints of settings, data and files, the same wherever they lie."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from mmssl.io.records import Annotations


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_digest(path: str | Path) -> str:
    content = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            content.update(block)
    return content.hexdigest()[:16]


def annotations_digest(annotations: Annotations) -> str:
    images = [
        digest([Path(i.path).name, os.path.getsize(i.path), i.boxes.tolist(), i.labels.tolist(), i.ignore.tolist()])
        for i in annotations.images
    ]
    return digest([annotations.classes, images])
