"""One detector's results on many images."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from mmssl.deploy.detector import Detector
from mmssl.deploy.drawing import claim_drawings, draw
from mmssl.io.images import UnreadableImage
from mmssl.io.ownership import claim_output
from mmssl.io.pool import has_own_ids, iter_pool
from mmssl.io.records import Detections, Id
from mmssl.io.results import write_results
from mmssl.progress import Progress, say
from mmssl.teachers.opening import first_frame


def predict_images(
    detector: Detector, source: Sequence[str], image_dir: str | None, out: Path, drawings: Path | None
) -> None:
    """Write every detection as COCO results, and draw the confident ones into the folder `drawings`."""
    images, named = list(iter_pool(source, image_dir)), not has_own_ids(source)
    paths = [image.path for image in images]
    claim_output(out, [*detector.inputs, *source, *paths])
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
