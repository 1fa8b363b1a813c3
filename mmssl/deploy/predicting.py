"""One detector's results on many images."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

from mmssl.deploy.detector import BATCH_SIZE, Detector
from mmssl.deploy.drawing import claim_drawings, draw
from mmssl.errors import MmsslError
from mmssl.frames import Frames
from mmssl.io.images import UnreadableImage, read_image
from mmssl.io.ownership import claim_output
from mmssl.io.pool import has_own_ids, iter_pool
from mmssl.io.records import Detections, Id, PoolImage
from mmssl.io.results import write_results
from mmssl.progress import Progress, say
from mmssl.teachers.base import Frame
from mmssl.teachers.host import worked_ahead
from mmssl.teachers.opening import first_frame


def predict_images(
    detector: Detector, source: Sequence[str], image_dir: str | None, out: Path, drawings: Path | None, fps: float = 1
) -> None:
    """Write every detection as COCO results, and draw the confident ones into the folder `drawings`."""
    listed = list(iter_pool(source, image_dir))
    claim_output(out, [*detector.inputs, *source, *(image.path for image in listed)])
    with tempfile.TemporaryDirectory() as scratch:
        frames = Frames(Path(scratch), fps)
        images = list(frames.expand(listed))
        if not images:
            raise MmsslError(" ".join(frames.notes))
        for note in frames.notes:
            say(note)
        _predict(detector, images, bool(frames.videos) or not has_own_ids(source), out, drawings)


def _predict(detector: Detector, images: list[PoolImage], named: bool, out: Path, drawings: Path | None) -> None:
    paths = [image.path for image in images]
    files = claim_drawings(drawings, paths) if drawings else []
    first_frame(paths)  # raises if none can be read
    progress, skipped = Progress("Predicting", len(images)), list[Id]()

    def read(number: int) -> Frame | UnreadableImage:
        try:
            return Frame(paths[number], read_image(paths[number], upright=detector.upright))
        except UnreadableImage as error:
            return error

    def queued() -> Iterator[list[tuple[int, Frame, Sequence[Detections]]]]:
        for chunk in worked_ahead(read, range(len(images)), BATCH_SIZE):
            frames = {number: frame for number, frame in chunk if isinstance(frame, Frame)}
            for number, error in chunk:
                if number not in frames:
                    say(f"Skipped an image. {error}")
                    skipped.append(images[number].id)
            yield list(zip(frames, frames.values(), detector.detect([*frames.values()]))) if frames else []
            progress.advance(len(chunk))

    def results() -> Iterator[tuple[Id, Detections, str | None]]:
        for chunk, _ in pairwise(chain(queued(), [None])):  # a chunk is read once the next has been queued
            for number, frame, (found,) in chunk or ():
                if files:
                    draw(files[number], frame.pixels, detector.confident(found), detector.classes)
                yield images[number].id, found, images[number].file_name if named else None

    write_results(out, results(), detector.category_ids)
    drawn = f", and drew the confident ones in {drawings}" * bool(drawings)
    say(f"Wrote the detections on {len(images) - len(skipped):,} images to {out}{drawn}.")
