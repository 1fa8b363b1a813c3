"""Images with their detections drawn in."""

from __future__ import annotations

import colorsys
import os
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmssl.io.ownership import claim_output, sealed_write
from mmssl.io.records import Detections

_FONT = os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def claim_drawings(folder: Path, images: Sequence[str]) -> list[Path]:
    """A file for each image, named after it. Raises if one of them is not ours to write."""
    sources, files = set(map(os.path.realpath, images)), dict[str, Path]()
    numbers: dict[str, chain[str]] = {}
    for image in images:
        stem = Path(image).stem
        endings = numbers.setdefault(stem, chain([""], (f"_{number}" for number in count(2))))
        name = next(name for ending in endings if (name := f"{stem}{ending}.jpg").casefold() not in files)
        files[name.casefold()] = file = folder / name
        claim_output(file, [file] * (os.path.realpath(file) in sources), "Give --draw a new folder.")
    return list(files.values())


def draw(file: Path, pixels: np.ndarray, found: Detections, classes: Sequence[str]) -> None:
    """Write a JPEG of these BGR pixels, with the best boxes on top."""
    image = Image.fromarray(pixels[..., ::-1].copy())
    pen, font = ImageDraw.Draw(image), ImageFont.truetype(_FONT, max(9, max(image.size) // 70))
    for row in np.argsort(found.scores):
        box, label = found.boxes[row].tolist(), found.labels[row]
        colour = tuple(round(255 * value) for value in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.7, 1))
        pen.rectangle(box, outline=colour, width=max(1, max(image.size) // 500))
        text = f"{classes[label]} {found.scores[row]:.2f}"
        _, _, width, height = pen.textbbox((0, 0), text, font)
        x, y = max(0, min(box[0], image.width - width)), max(0, box[1] - height - 1)
        pen.rectangle((x, y, x + width, y + height), colour)
        pen.text((x, y), text, "black", font)
    with sealed_write(file) as out:
        image.save(out, "JPEG", quality=90)
