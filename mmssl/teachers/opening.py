"""From what a user names as a teacher to one that predicts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mmengine.config import Config

from mmssl.checkpoints.fetching import checkpoint_file
from mmssl.checkpoints.reading import read_checkpoint
from mmssl.errors import MmsslError
from mmssl.io.classes import name_key
from mmssl.io.digest import file_digest
from mmssl.io.images import UnreadableImage, read_image
from mmssl.mmconfig.datasets import named_classes
from mmssl.mmconfig.loading import copy_config, scope_of, student_config
from mmssl.mmconfig.model import head_classes, portable, refuse_beyond_boxes, set_head_classes
from mmssl.models.loading import (
    build_model,
    is_harmless,
    misfits,
    model_text,
    plain_weights,
    stored_classes,
    stored_model,
)
from mmssl.plan import TeacherEntry
from mmssl.teachers import huggingface
from mmssl.teachers.base import Frame, Limits, Teacher, TeacherSpec
from mmssl.teachers.mmdet import MMDetTeacher


def find_teacher(
    entry: TeacherEntry, cfg: Config, own: Config | None, classes: Sequence[str], renames: dict[str, str] | None = None
) -> TeacherSpec:
    """`cfg` and `classes` are the run's, and `own` is the loaded `entry.config`.

    Of the further `renames`, it takes those that name one of its classes.
    """
    spec = _find_teacher(entry, cfg, own, classes, (renames or {}) | entry.classes)
    if spec.cfg and not own:  # teachers of the run's own config are alike
        spec = replace(spec, weight=spec.weight or 1.0)
    known = set(map(name_key, spec.classes))
    return replace(spec, renames={a: b for a, b in (renames or {}).items() if name_key(a) in known} | entry.classes)


def _find_teacher(
    entry: TeacherEntry, cfg: Config, own: Config | None, classes: Sequence[str], prompts: dict[str, str]
) -> TeacherSpec:
    name = entry.checkpoint or entry.config or "The config's own detector"
    spec = TeacherSpec(own or cfg, None, tuple(classes), name, entry.classes, entry.weight)
    if entry.checkpoint and not own and (folder := huggingface.model_folder(entry.checkpoint)):
        return replace(spec, cfg=None, checkpoint=folder, classes=huggingface.own_classes(folder, classes, prompts))
    refuse_beyond_boxes(own or cfg)
    if not entry.checkpoint:
        if own:
            set_head_classes(own, len(classes))
        return spec
    file = checkpoint_file(entry.checkpoint)
    checkpoint = read_checkpoint(file)
    if own and stored_model(checkpoint) and (trained_on := stored_classes(checkpoint)):
        set_head_classes(own, len(trained_on))  # as the run that trained it did
    cfg = config_for(own or cfg, checkpoint)
    with scope_of(cfg):
        candidates = stored_classes(checkpoint), own and named_classes(own), tuple(classes)
    count = head_classes(cfg)
    names = next((names for names in candidates if names and count in (None, len(names))), None)
    if names is None and classes:
        raise MmsslError(
            f"Neither {name} nor its config names its {count} classes. Set metainfo.classes in the config."
        )
    return replace(spec, cfg=cfg, checkpoint=file, classes=names or tuple(map(str, range(count or 0))))


def config_for(cfg: Config, checkpoint: dict) -> Config:
    """The config under which a checkpoint gives its answers.

    That is the one given, unless the checkpoint says that it is a student with `round_overrides`, or a run made it of
    another of our seven detectors.
    """
    stored = stored_model(checkpoint)

    def is_of(candidate: Config) -> bool:
        return portable(stored) == portable(json.loads(model_text(candidate.model)))

    if stored is None or is_of(cfg):
        return cfg
    if is_of(student := student_config(cfg)):
        return student
    with scope_of(cfg):
        if misfits(build_model(cfg.model), plain_weights(checkpoint)) and is_harmless(stored):
            cfg = copy_config(cfg)
            cfg.model = stored
    return cfg


def weights_digest(spec: TeacherSpec) -> str:
    assert spec.checkpoint is not None
    return file_digest(spec.checkpoint) if spec.cfg else huggingface.folder_digest(spec.checkpoint)


def first_frame(paths: Iterable[str], upright: bool = True) -> Frame:
    """The first of these images that can be read."""
    faults = []
    for path in paths:
        try:
            return Frame(path, read_image(path, upright=upright))
        except UnreadableImage as error:
            faults.append(error)
    raise MmsslError(f"No image can be used. The first: {faults[0]}")


def open_teacher(spec: TeacherSpec, limits: Limits, example: Frame, batch_size: int = 8) -> Teacher:
    return MMDetTeacher(spec, limits, example, batch_size) if spec.cfg else huggingface.HuggingFaceTeacher(spec, limits)
