"""Which images the page shows: examples of each round's labels, and the head of the review queue.

All rounds' pictures share a fixed number of bytes. They are kept in their round's folder, since the page is written
again before every stage.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.atomic import atomic_write
from mmssl.io.digest import digest, file_digest
from mmssl.io.images import UnreadableImage
from mmssl.io.run_records import LabelStats
from mmssl.report.label_file import LabelFile
from mmssl.report.pictures import Picture, close_up, whole

LATEST_ROUND_BYTES, EARLIER_ROUNDS_BYTES = 1_600_000, 800_000
LEAST_TILE_BYTES, MOST_TILE_BYTES, TILE_SIDE = 10_000, 20_000, 320
REVIEW_PICTURES, REVIEW_BYTES, REVIEW_SIDE = 12, 28_000, 512
THREADS = 4


class Examples(msgspec.Struct):
    label: int
    typical: list[Picture]
    borderline: list[Picture]


class Disputed(msgspec.Struct):
    """`counts` pairs a label with its number of boxes, the commonest first."""

    rank: int
    picture: Picture
    counts: list[tuple[int, int]]


class Gallery(msgspec.Struct):
    """A round's examples or its review queue. `total` counts the classes or images of which these are a part."""

    examples: list[Examples] = []
    disputed: list[Disputed] = []
    total: int = 0
    per_kind: int = 1
    faults: list[str] = []
    key: str = ""

    def attempt(self, draw: Callable[[], Picture]) -> Picture | None:
        try:
            return draw()
        except UnreadableImage as error:
            self.faults.append(str(error))
            return None


class Layout(NamedTuple):
    labels: list[int]
    per_kind: int
    tile_bytes: int


def round_galleries(work_dir: Path, rounds: dict[str, LabelStats], planned: int, fresh: bool) -> dict[str, Gallery]:
    """By stage name. The latest round has the most room; the others' share is fixed by the `planned` rounds."""
    galleries = {}
    for number, (stage, labels) in enumerate(rounds.items(), 1):
        room = LATEST_ROUND_BYTES if number == len(rounds) else EARLIER_ROUNDS_BYTES // (max(planned, len(rounds)) - 1)
        boxes = [own.boxes for own in labels.classes.values()]
        layout, source = _layout(boxes, room), work_dir / stage / "inputs" / "pseudo.json"
        gallery = _cached(source, layout, partial(_examples, source, layout), fresh)
        gallery.total = int(np.count_nonzero(boxes))
        galleries[stage] = gallery
    return galleries


def review_gallery(work_dir: Path, stage: str, fresh: bool) -> Gallery:
    source = work_dir / stage / "inputs" / "review.json"
    return _cached(source, None, partial(_review, source, source.parents[1] / "review_queue.json"), fresh)


def _layout(boxes: list[int], room: int) -> Layout:
    """Where not all classes fit, those shown run evenly from the commonest to the rarest."""
    ranked = sorted((label for label, count in enumerate(boxes) if count), key=lambda label: -boxes[label])
    pairs = room // (2 * LEAST_TILE_BYTES)
    shown = min(len(ranked), pairs)
    labels = sorted(ranked[round(place)] for place in np.linspace(0, len(ranked) - 1, shown))
    per_kind = next((n for n, most in ((4, 3), (2, 20)) if shown <= most and n * shown <= pairs), 1)
    return Layout(labels, per_kind, min(MOST_TILE_BYTES, room // max(1, 2 * per_kind * shown)))


def _examples(source: Path, layout: Layout) -> Gallery:
    gallery = Gallery(per_kind=layout.per_kind)
    if not layout.labels:
        return gallery
    file = LabelFile(source)

    def picture(row: int) -> Picture | None:
        subject = (file.image(file.owners[row]), file.boxes([row])[0], int(file.labels[row]), float(file.scores[row]))
        return gallery.attempt(partial(close_up, *subject, TILE_SIDE, layout.tile_bytes))

    def examples(label: int) -> Examples:
        typical, borderline = (list(filter(None, map(picture, rows))) for rows in _choose(file, label, layout.per_kind))
        return Examples(label, typical, borderline)

    with ThreadPoolExecutor(THREADS) as threads:
        gallery.examples = [own for own in threads.map(examples, layout.labels) if own.typical or own.borderline]
    return gallery


def _choose(file: LabelFile, label: int, count: int) -> tuple[list[int], list[int]]:
    """The rows of the class's labels nearest to its median score, and of its lowest. No image comes twice."""
    rows = np.flatnonzero((file.labels == label) & ~file.uncertain)
    rows = rows[np.argsort(file.scores[rows], kind="stable")]
    from_middle = rows[np.argsort(np.abs(np.arange(len(rows)) - len(rows) // 2), kind="stable")]
    typical: list[int] = []
    borderline: list[int] = []
    taken = set()
    for chosen, candidates in [(borderline, rows), (typical, from_middle)] * count:
        if (row := next((row for row in candidates if file.owners[row] not in taken), None)) is not None:
            taken.add(file.owners[row])
            chosen.append(row)
    return typical, borderline


def _review(source: Path, queue: Path) -> Gallery:
    file = LabelFile(source)
    gallery = Gallery(total=len(file.images))
    for position, record in enumerate(LabelFile(queue).images[: min(REVIEW_PICTURES, gallery.total)]):
        image = file.image(position)
        image.file_name = record.file_name
        if picture := gallery.attempt(partial(whole, image, REVIEW_SIDE, REVIEW_BYTES)):
            gallery.disputed.append(Disputed(position + 1, picture, Counter(image.labels.tolist()).most_common()))
    return gallery


def _cached(source: Path, settings: Any, build: Callable[[], Gallery], fresh: bool) -> Gallery:
    """What `build` makes of `source`, or the kept pictures if its images have moved. One with faults is not kept."""
    cache, key, kept = source.with_name(f"{source.stem}_pictures.msgpack"), "", None
    with suppress(OSError, msgspec.DecodeError):
        labels = file_digest(source)
        key = f"{labels} {digest(settings)}"
        kept = msgspec.msgpack.decode(cache.read_bytes(), type=Gallery)
        if kept.key == key and not fresh:
            return kept
        # Formats 1 to 3 keyed their pictures by the time of the file.
        same = kept.key.startswith(labels) or (" " not in kept.key and cache.stat().st_mtime >= source.stat().st_mtime)
        kept = kept if same else None
    try:
        gallery = build()
    except MmsslError as error:
        gallery = Gallery(faults=[str(error)])
    if gallery.faults and kept:
        return kept
    if key and not gallery.faults:
        gallery.key = key
        with suppress(MmsslError), atomic_write(cache) as file:
            file.write(msgspec.msgpack.encode(gallery))
    return gallery
