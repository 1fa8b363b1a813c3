"""Generated inputs and stock configs that the benchmarks share."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.timing import cpu_time
from mmssl.demo.dataset import write_scenes
from mmssl.io.annotations import write_coco


def wall_time() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def fitting_clock() -> Callable[[], float]:
    """CPU time where torch has one thread and no GPU, and otherwise wall time."""
    return cpu_time if torch.get_num_threads() == 1 and not torch.cuda.is_available() else wall_time


def write_photos(folder: Path, count: int, size_wh: tuple[int, int]) -> Path:
    """Generated scenes with their COCO file. Their noise makes them about as slow to decode as photographs."""
    scenes = write_scenes(folder / "images", count, seed=0, size_wh=size_wh)
    for image in scenes.images:
        cv2.imwrite(image.path, cv2.imread(image.path), [cv2.IMWRITE_JPEG_QUALITY, 85])
    write_coco(folder / "boxes.json", scenes)
    return folder


def seeded(job: Callable[[], object]) -> Callable[[], object]:
    def run() -> object:
        np.random.seed(0)
        torch.manual_seed(0)
        return job()

    return run
