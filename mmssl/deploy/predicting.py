"""One detector's results on many images."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmssl.deploy.detector import Detector
from mmssl.deploy.drawing import claim_drawings, draw
from mmssl.errors import MmsslError
from mmssl.frames import Frames
from mmssl.io.images import UnreadableImage
from mmssl.io.ownership import claim_output
from mmssl.io.pool import has_own_ids, iter_pool
from mmssl.io.records import Detections, Id, PoolImage
from mmssl.io.results import write_results
from mmssl.progress import Progress, say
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

    def results() -> Iterator[tuple[Id, Detections, str | None]]:
        for number, image in enumerate(images):
            try:
                with detector.frame(image.path) as frame:
                    found = detector.detect(frame)
            except UnreadableImage as error:
                say(f"Skipped an image. {error}")
                skipped.append(image.id)
            else:
                if files:
                    draw(files[number], frame.pixels, detector.confident(found), detector.classes)
                yield image.id, found, image.file_name if named else None
            progress.advance(1)

    write_results(out, results(), detector.category_ids)
    drawn = f", and drew the confident ones in {drawings}" * bool(drawings)
    say(f"Wrote the detections on {len(images) - len(skipped):,} images to {out}{drawn}.")
