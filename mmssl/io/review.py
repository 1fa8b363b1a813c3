"""The review queue as a folder that labelling tools import."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mmssl.io.export import write_set
from mmssl.io.records import Annotations


def write_review(folder: Path, queue: Annotations, upright: bool = True) -> None:
    """The images, named and numbered by rank, and a COCO file in which uncertain boxes are ordinary ones."""
    images = [replace(image, id=n, ignore=np.zeros_like(image.ignore)) for n, image in enumerate(queue.images, 1)]
    write_set(folder, replace(queue, images=images), "coco", upright, queue=True)
