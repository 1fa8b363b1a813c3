"""The review queue as a folder that labelling tools import."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mmssl.io.export import write_set
from mmssl.io.records import Annotations


def for_labelling_tools(queue: Annotations) -> Annotations:
    """With uncertain boxes as ordinary ones, since tools hide or refuse crowd boxes."""
    return replace(queue, images=[replace(image, ignore=np.zeros_like(image.ignore)) for image in queue.images])


def write_review(folder: Path, queue: Annotations, upright: bool = True) -> None:
    """The images, named and numbered by rank, and a COCO file."""
    images = [replace(image, id=n) for n, image in enumerate(for_labelling_tools(queue).images, 1)]
    write_set(folder, replace(queue, images=images), "coco", upright, queue=True)
