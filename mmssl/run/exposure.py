"""Which images have had a part in a stage's weights, so that a score is called clean only if it is."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.annotations import read_annotations
from mmssl.io.digest import content_digest, file_digest
from mmssl.io.ids import normal_id
from mmssl.io.known import KnownImages
from mmssl.io.paths import path_from_text, path_text
from mmssl.io.records import Annotations
from mmssl.labeling.arrays import read_arrays, write_arrays
from mmssl.mmconfig.datasets import has_data, read_split
from mmssl.mmconfig.loading import scope_of
from mmssl.plan import Stage
from mmssl.run.folder import LABELS_FILE, SEEN_FILE, RunFolder, read_record
from mmssl.run.setup import RunSetup


class Exposure:
    """A stage's `seen.npz` has the perceptual hash of all that it, its start and its teachers have trained on.

    It also lists the sets that were found clean when it was written, while all those images were still at hand.
    """

    def __init__(self, setup: RunSetup) -> None:
        self.setup = setup
        self._verdicts: dict[tuple[str, str], bool] = {}

    def has_seen(self, stage: Stage, images: Annotations) -> bool:
        """This may write the file, so the caller must hold the run's folder."""
        file, content = self._file(stage), content_digest(images)
        if (key := (file_digest(file), content)) not in self._verdicts:
            clean = content in (read_arrays(file, "clean") or {}).get("clean", ())
            self._verdicts[key] = not clean and self._overlap(images, _read(file))
        return self._verdicts[key]

    def _overlap(self, images: Annotations, seen: KnownImages) -> bool:
        return bool(self.setup.data.in_use.only(image.path for image in images.images).among(seen).any())

    def _file(self, stage: Stage) -> Path:
        file, data = self.setup.folder.of(stage) / SEEN_FILE, self.setup.data
        if read_arrays(file) is None:
            seen = KnownImages.join([*(_read(self._file(maker)) for maker in stage.makers), *self._own(stage)])
            sets = filter(None, [data.scoring_images(stage), data.test])
            clean = [content_digest(images) for images in sets if not self._overlap(images, seen)]
            paths = np.array([path_text(path).encode() for path in seen.listed], bytes)
            write_arrays(file, dict(paths=paths, thumbnails=seen.thumbnails, clean=np.array(clean, str)))
        return file

    def _own(self, stage: Stage) -> list[KnownImages]:
        setup, spec = self.setup, self.setup.spec(stage)
        if spec.cfg is None:
            return []
        if spec.checkpoint:
            return [_of_checkpoint(spec.checkpoint) or setup.data.in_use.only(self._presumed(stage))]
        parts = [setup.data.in_use.only(image.path for image in setup.data.training_images(stage).images)]
        if stage.teachers:
            parts.append(KnownImages(image.path for image in stored_labels(setup, stage).images))
        if not stage.start and Path(start := setup.load_from(stage) or "").is_file():
            parts += filter(None, [_of_checkpoint(Path(start))])
        return parts

    def _presumed(self, stage: Stage) -> list[str]:
        """A given checkpoint is taken to have trained on all that its config lists."""
        if not self.setup.is_guest(stage):
            return self.setup.data.listed
        cfg = self.setup.guests[stage.number]
        with suppress(MmsslError), scope_of(cfg):
            images = read_split(cfg, "train", None, check_images=False).images if has_data(cfg, "train") else []
            return [image.path for image in images if image.path in self.setup.data.in_use.paths]
        return self.setup.data.listed


def stored_labels(setup: RunSetup, stage: Stage) -> Annotations:
    """A round's pseudo-labels, with each image where the pool has it now."""
    if setup.pool is None:
        raise MmsslError(f"train_cfg.unlabeled must name the pool that {stage.name} was trained on.")
    labels = read_annotations(setup.folder.of(stage) / LABELS_FILE, classes=setup.classes)
    by_id = {normal_id(image.id): image for image in labels.images}
    for listed in setup.pool.pool:
        if image := by_id.get(normal_id(listed.id)):
            image.path = listed.path
    return labels


def _read(file: Path) -> KnownImages:
    arrays = read_arrays(file)
    assert arrays is not None
    return KnownImages((path_from_text(path.decode()) for path in arrays["paths"]), arrays["thumbnails"])


def _of_checkpoint(checkpoint: Path) -> KnownImages | None:
    """What it has seen, if it lies in the run folder that made it."""
    weights = file_digest(checkpoint)
    with suppress(MmsslError):
        if (record := read_record(checkpoint.parent)) and record.weights == weights:
            folder = checkpoint.parent
        else:
            folder = RunFolder(checkpoint.parent).stage_weights().get(weights, checkpoint).parent
        if read_arrays(folder / SEEN_FILE) and (record := read_record(folder)) and record.weights == weights:
            return _read(folder / SEEN_FILE)
    return None
