"""A trained detector, opened from its weights file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from mmssl.checkpoints.fetching import checkpoint_file
from mmssl.checkpoints.reading import read_checkpoint
from mmssl.compat.config_tree import type_name
from mmssl.deploy.manifest import Manifest, stored_manifest
from mmssl.deploy.vetting import unvetted
from mmssl.errors import MmsslError
from mmssl.io.images import read_image
from mmssl.io.records import Detections
from mmssl.mmconfig.loading import input_files, load_config, scope_of
from mmssl.mmconfig.pipelines import inference_leaf, loads_upright
from mmssl.models.loading import stored_classes
from mmssl.plan import TeacherEntry
from mmssl.teachers.base import Frame, Limits, Teacher, TeacherSpec, View
from mmssl.teachers.opening import find_teacher, open_teacher

BATCH_SIZE = 8
_GIVE_CONFIG = "Give the config that it was trained with, as --config CONFIG or, in Python, as config=."


class Detector:
    """`classes`, `category_ids` and `confidences` go by label. The model is built when it first predicts."""

    def __init__(self, weights: str | Path, config: str | Path | None = None) -> None:
        self.file = file = checkpoint_file(os.fspath(weights))
        checkpoint = read_checkpoint(file)
        manifest, self.inputs = stored_manifest(checkpoint, file), [str(file)]
        if config:
            cfg = load_config(config)
            spec = find_teacher(TeacherEntry(checkpoint=str(file)), cfg, cfg, ())
            self.inputs += input_files(cfg)
            manifest = manifest or Manifest.of(cfg, len(spec.classes))
        elif manifest is None:
            raise MmsslError(
                f"{file} does not say how to run it: it is from an earlier mmssl, or another program. {_GIVE_CONFIG}"
            )
        elif setting := unvetted(manifest):
            raise MmsslError(
                f"{file} has the setting {setting}, which may need code or files of your own. A weights file is not "
                f"trusted to name those. {_GIVE_CONFIG}"
            )
        else:
            spec = TeacherSpec(manifest.config(), file, stored_classes(checkpoint), str(file))
        if not len(spec.classes) == len(manifest.category_ids) == len(manifest.confidences):
            raise MmsslError(f"{file} has settings for {len(manifest.confidences)} classes, not {len(spec.classes)}.")
        assert spec.cfg is not None
        self.spec, self.cfg, self.classes = spec, spec.cfg, spec.classes
        self.category_ids, self.confidences = manifest.category_ids, manifest.confidences
        pipeline = inference_leaf(self.cfg)["pipeline"]
        with scope_of(self.cfg):
            self.upright = loads_upright(pipeline)
        options = {key for key, value in pipeline[0].items() if value} - {"type", "_scope_", "to_float32"}
        self._needs_file = bool(options) or type_name(pipeline[0]) != "LoadImageFromFile"
        self._teacher: Teacher | None = None

    def predict(self, image: str | Path | np.ndarray, confidence: float | None = None) -> Detections:
        """The boxes that reach their class's confidence, or else the one given.

        An array is height x width x 3 BGR bytes, as `cv2.imread` gives them.
        """
        with self.frame(image) as frame:
            return self.confident(self.detect([frame])[0][0], confidence)

    def detect(self, frames: Sequence[Frame]) -> Sequence[Sequence[Detections]]:
        """Every box that the detector gives, as `Teacher.predict` returns them for the one view at the test size."""
        self._teacher = self._teacher or open_teacher(self.spec, Limits(), frames[0], BATCH_SIZE)
        return self._teacher.predict(frames, [View()])

    def confident(self, found: Detections, confidence: float | None = None) -> Detections:
        return found[found.scores >= (np.array(self.confidences)[found.labels] if confidence is None else confidence)]

    @contextmanager
    def frame(self, image: str | Path | np.ndarray) -> Iterator[Frame]:
        """An array gets a file for as long as this lasts, if the pipeline has its own way of decoding one."""
        if isinstance(image, str | os.PathLike):
            yield Frame(path := os.fspath(image), read_image(path, upright=self.upright))
        elif not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
            given = f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
            raise MmsslError(f"An image must be a path, or a uint8 array of height x width x 3 in BGR, not {given}.")
        elif self._needs_file:
            with tempfile.NamedTemporaryFile(suffix=".bmp") as file:
                cv2.imwrite(file.name, image)
                yield Frame(file.name, image)
        else:
            yield Frame("", image)
