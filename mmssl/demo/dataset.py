"""Writing generated scenes as COCO data sets."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from mmssl.demo.scenes import CLASSES, draw_scene
from mmssl.io.annotations import write_coco
from mmssl.io.atomic import atomic_write
from mmssl.io.ownership import is_sealed
from mmssl.io.records import Annotations, LabeledImage

DEMO_SPLITS = {"labeled": 24, "val": 200, "test": 400, "pool": 800}


def write_scenes(folder: Path, count: int, seed: int, size_wh: tuple[int, int] = (192, 128)) -> Annotations:
    """Draw scenes into a folder. Each depends on the seed and its number alone."""
    folder.mkdir(parents=True, exist_ok=True)
    images = []
    for number in range(1, count + 1):
        scene = draw_scene(np.random.default_rng([seed, number]), size_wh)
        path = folder.absolute() / f"{folder.name}_{number:05d}.jpg"
        if not path.exists():
            with atomic_write(path) as file:
                file.write(cv2.imencode(".jpg", scene.image)[1].tobytes())
        ignore = np.zeros(len(scene.labels), bool)
        images.append(
            LabeledImage(number, str(path), path.name, *size_wh, scene.boxes, scene.labels, ignore, None, scene.tags)
        )
    return Annotations(CLASSES, tuple(range(1, len(CLASSES) + 1)), images)


def write_dataset(root: Path, splits: Mapping[str, int] = DEMO_SPLITS) -> None:
    """`SPLIT/` with `SPLIT.json`. The pool's boxes are withheld from training, and only judge its pseudo-labels."""
    for seed, (split, count) in enumerate(splits.items()):
        scenes, file = write_scenes(root / split, count, seed), root / f"{split}.json"
        if not file.exists() or is_sealed(file):  # one that has been edited stays
            write_coco(file, scenes)
