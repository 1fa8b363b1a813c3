"""Drawing road scenes with SODA10M's six classes."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np


class Kind(NamedTuple):
    """`parts` are (shape, paint, x0, y0, x1, y1) in shares of the object's box, drawn in order."""

    name: str
    frequency: float
    height: float  # as a share of the image's, at its lower edge
    aspect: float
    parts: tuple[tuple[str, str, float, float, float, float], ...]


_WHEELS = (("oval", "dark", 0.08, 0.68, 0.3, 1), ("oval", "dark", 0.7, 0.68, 0.92, 1))
# fmt: off
KINDS = (
    Kind("Pedestrian", 0.2, 0.42, 0.4, (
        ("box", "dark", 0.1, 0.55, 0.42, 1), ("box", "dark", 0.58, 0.55, 0.9, 1),
        ("box", "main", 0, 0.22, 1, 0.62), ("oval", "skin", 0.22, 0, 0.78, 0.24))),
    Kind("Cyclist", 0.17, 0.42, 0.8, (
        ("ring", "dark", 0, 0.6, 0.45, 1), ("ring", "dark", 0.55, 0.6, 1, 1),
        ("box", "main", 0.33, 0.2, 0.67, 0.72), ("oval", "skin", 0.36, 0, 0.66, 0.22))),
    Kind("Car", 0.35, 0.3, 1.8, (
        ("box", "main", 0.22, 0, 0.78, 0.45), ("box", "glass", 0.28, 0.08, 0.72, 0.38),
        ("box", "main", 0, 0.4, 1, 0.84), *_WHEELS)),
    Kind("Truck", 0.15, 0.44, 1.5, (
        ("box", "second", 0, 0, 0.68, 0.82), ("box", "main", 0.7, 0.3, 1, 0.82),
        ("box", "glass", 0.78, 0.36, 0.97, 0.55), *_WHEELS)),
    Kind("Tram", 0.09, 0.44, 1.9, (
        ("box", "main", 0, 0, 1, 0.86), *(("box", "glass", x, 0.14, x + 0.17, 0.45) for x in (0.06, 0.3, 0.54, 0.78)),
        *_WHEELS)),
    Kind("Tricycle", 0.04, 0.38, 1.15, (
        ("oval", "second", 0, 0, 0.66, 0.6), ("box", "main", 0, 0.42, 0.8, 0.76),
        ("oval", "skin", 0.68, 0.16, 0.88, 0.4),
        *(("ring", "dark", x, 0.68, x + 0.3, 1) for x in (0, 0.32, 0.7)))),
)
# fmt: on
CLASSES = tuple(kind.name for kind in KINDS)


class Scene(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    tags: dict[str, str]


def draw_scene(rng: np.random.Generator, size_wh: tuple[int, int]) -> Scene:
    width, height = size_wh
    horizon = int(height * rng.uniform(0.25, 0.42))
    image = np.empty((height, width, 3), np.uint8)
    image[:horizon], image[horizon:] = rng.integers(130, 256, 3), rng.integers(50, 170, 3)
    middle = width * rng.uniform(0.3, 0.7)
    road = np.array(
        [(middle - width / 6, horizon), (middle + width / 6, horizon), (1.4 * width, height), (-0.4 * width, height)]
    )
    cv2.fillPoly(image, [road.astype(np.int32)], (rng.integers(70, 150) + rng.integers(-12, 13, 3)).tolist())
    for _ in range(rng.integers(4, 12)):  # houses, trees, signs and stains
        w, h = rng.uniform(0.04, 0.3, 2) * height
        x, y = rng.uniform(-w, width), horizon + (rng.uniform(0, height - horizon) if rng.random() < 0.4 else 0)
        _draw_part(image, str(rng.choice(["box", "oval"])), rng.integers(30, 230, 3), np.array([x, y - h, x + w, y]))

    boxes: list[np.ndarray] = []
    labels = []
    for depth in np.sort(rng.uniform(0.15, 1, rng.integers(2, 8))):
        label = rng.choice(len(KINDS), p=[kind.frequency for kind in KINDS])
        h = KINDS[label].height * height * (0.25 + 0.75 * depth) * rng.uniform(0.8, 1.1)
        w = h * KINDS[label].aspect * rng.uniform(0.8, 1.2)
        x, y = rng.uniform(0, width - w), horizon + depth * (height - horizon)
        box = np.array([x, max(y - h, 0), x + w, y]).round()
        if not any(_hidden_share(other, box) > 0.3 for other in boxes):
            _draw_object(image, rng, KINDS[label], box)
            boxes.append(box)
            labels.append(label)

    night, fog = rng.random() < 0.3, rng.random() < 0.25
    pixels = cv2.GaussianBlur(image, (3, 3), rng.uniform(0.3, 0.9)).astype(np.float32)
    pixels = 0.6 * pixels + 75 if fog else pixels
    pixels = pixels * (rng.uniform(0.35, 0.6, 3) if night else 1) + rng.normal(0, 5, pixels.shape)
    tags = {"period": "Night" if night else "Daytime", "weather": "Foggy" if fog else "Clear"}
    return Scene(pixels.clip(0, 255).astype(np.uint8), np.array(boxes), np.array(labels), tags)


def _draw_object(image: np.ndarray, rng: np.random.Generator, kind: Kind, box: np.ndarray) -> None:
    paints = {
        "main": rng.integers(0, 256, 3),
        "second": rng.integers(0, 256, 3),
        "dark": rng.integers(0, 50, 3),
        "glass": rng.integers(150, 256, 3) if rng.random() < 0.6 else rng.integers(10, 70, 3),
        "skin": np.array([130, 165, 225]) * rng.uniform(0.45, 1.1),
    }
    mirrored = rng.random() < 0.5
    for shape, paint, x0, y0, x1, y1 in kind.parts:
        shares = np.array([1 - x1, y0, 1 - x0, y1] if mirrored else [x0, y0, x1, y1])
        _draw_part(image, shape, paints[paint], np.tile(box[:2], 2) + shares * np.tile(box[2:] - box[:2], 2))


def _draw_part(image: np.ndarray, shape: str, colour: np.ndarray, box: np.ndarray) -> None:
    x0, y0, x1, y1 = (box.round().astype(int) - (0, 0, 1, 1)).tolist()
    if shape == "box":
        cv2.rectangle(image, (x0, y0), (x1, y1), colour.tolist(), cv2.FILLED)
    else:
        outline = ((x0 + x1) / 2, (y0 + y1) / 2), (max(x1 - x0, 1), max(y1 - y0, 1)), 0
        cv2.ellipse(
            image, outline, colour.tolist(), cv2.FILLED if shape == "oval" else 1 + (y1 - y0) // 14, cv2.LINE_AA
        )


def _hidden_share(box: np.ndarray, front: np.ndarray) -> float:
    overlap = (np.minimum(box[2:], front[2:]) - np.maximum(box[:2], front[:2])).clip(0)
    return overlap.prod() / (box[2:] - box[:2]).prod()
