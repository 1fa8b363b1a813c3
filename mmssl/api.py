"""What the commands do, as functions: paths in, records out. A `config` is a path, or one that has been loaded."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from mmengine.config import Config
from mmengine.dist import init_dist, is_distributed

from mmssl.compat.runner import fresh_runner
from mmssl.errors import MmsslError, refuse_unknown
from mmssl.io.classes import name_key
from mmssl.io.export import FORMATS
from mmssl.io.files import listing
from mmssl.io.owned_folder import claim_folder
from mmssl.io.ownership import claim_output
from mmssl.io.pool import StrPath
from mmssl.io.run_records import LabelStats, RunSummary
from mmssl.mmconfig.datasets import use_our_readers
from mmssl.mmconfig.loading import input_files, is_self_training, load_config, load_second_config
from mmssl.mmconfig.model import beyond_boxes, refuse_beyond_boxes
from mmssl.plan import TeacherEntry
from mmssl.run import standalone
from mmssl.run.check import describe_run
from mmssl.run.cycles import refuse_own_folder
from mmssl.run.fitting import write_config
from mmssl.teachers.base import TeacherSpec
from mmssl.teachers.opening import find_teacher

AnyConfig: TypeAlias = str | Path | Config
Images = str | Sequence[str]


def _loaded(config: AnyConfig) -> Config:
    return config if isinstance(config, Config) else load_config(config)


def check(config: AnyConfig, ranks: int = 1) -> Iterator[str]:
    """The lines of `mmssl check`, as they are found."""
    cfg = _loaded(config)
    if ranks < 1:
        raise MmsslError("--ranks must be at least 1.")
    if not is_self_training(cfg):
        raise MmsslError(
            f"{cfg.filename} is no self-training config. Add custom_imports = dict(imports=['mmssl']) and "
            "train_cfg = dict(type='mmssl.SelfTrainingLoop', unlabeled='data/pool/')."
        )
    return describe_run(cfg, ranks)


def train(config: AnyConfig) -> RunSummary | None:
    """Run the whole method, or an ordinary training if that is the config's loop."""
    cfg = _loaded(config)
    if is_self_training(cfg):
        refuse_beyond_boxes(cfg)
        if isinstance(earlier := cfg.train_cfg.get("continue_from"), str | Path):
            refuse_own_folder(earlier, cfg.work_dir)  # before the Runner writes its log there
    else:
        _refuse_own_checkpoint(cfg)
        if not beyond_boxes(cfg):
            use_our_readers(cfg)
    with fresh_runner(cfg) as runner:
        runner.train()
        return getattr(runner.train_loop, "summary", None)


def fit(
    labeled: StrPath | None = None,
    unlabeled: StrPath | Sequence[StrPath] | None = None,
    work_dir: StrPath = "work_dirs/fit",
    val: StrPath | None = None,
    test: StrPath | None = None,
    model: StrPath | None = None,
    options: dict[str, Any] | None = None,
    minutes: float | None = None,
    continue_from: StrPath | None = None,
) -> RunSummary | None:
    """Write a config for these sets, with `options`, and train it.

    Args:
        val, test: They take the place of any that `labeled` holds.
        model: 'small', which is the default, 'medium', 'large', or a detector's config.
        minutes: How long the whole run is to take.
        continue_from: A finished run, to whose images `labeled` and `unlabeled` are added.
    """
    return train(write_config(labeled, unlabeled, work_dir, val, test, model, options, minutes, continue_from))


def _refuse_own_checkpoint(cfg: Config) -> None:
    """MMEngine would write its first checkpoints over the one that the run starts from."""
    start = Path(cfg.get("load_from") or "").resolve()
    at_risk = (
        re.fullmatch(r"(best_.*)?(epoch|iter)_\d+\.pth", start.name) and start.parent == Path(cfg.work_dir).resolve()
    )
    if at_risk and not cfg.get("resume"):
        raise MmsslError(f"load_from is {start}, which this run would replace. Use another --work-dir, or --resume.")


def label(
    config: AnyConfig,
    teachers: Sequence[str | dict],
    unlabeled: Images,
    out: str | Path,
    image_dir: str | None = None,
    sizes: Sequence[int] | None = None,
    options: dict[str, Any] | None = None,
    class_map: dict[str, str] | None = None,
    format: str | None = None,
    video_fps: float | None = None,
) -> LabelStats:
    """Write pseudo-labels. `teachers` are as in `train_cfg`, and `options` change the configs among them.

    `class_map` renames each class in all teachers that have it. With a `format` of 'coco', 'yolo' or 'voc', `out` is a
    folder that gets the images and their certain boxes.
    """
    if format not in (None, *FORMATS):
        raise MmsslError(f"format must be one of {listing(FORMATS)}, not {format!r}.")
    cfg, out = _loaded(config), Path(os.path.abspath(out) if format else out)
    settings, fps = standalone.configured_labeling(cfg, sizes), standalone.configured_fps(cfg, video_fps)
    specs = _teachers(cfg, teachers, unlabeled, out, options, class_map or {}, claim_folder if format else claim_output)
    predictions = out.with_name(f"{out.stem}_predictions")
    return standalone.label(cfg, settings, specs, unlabeled, image_dir, out, predictions, format, fps)


def predict(
    config: AnyConfig,
    teachers: Sequence[str | dict],
    images: Images,
    out: str | Path,
    image_dir: str | None = None,
    sizes: Sequence[int] | None = None,
    options: dict[str, Any] | None = None,
    class_map: dict[str, str] | None = None,
    video_fps: float | None = None,
) -> int:
    """Write fused COCO results, and return the number of images. The arguments are those of `label`."""
    cfg, out = _loaded(config), Path(out)
    settings, fps = standalone.configured_labeling(cfg, sizes), standalone.configured_fps(cfg, video_fps)
    specs = _teachers(cfg, teachers, images, out, options, class_map or {})
    settings.outside = []  # those are results for the pool
    return standalone.predict(cfg, settings, specs, images, image_dir, out, fps)


def _teachers(
    cfg: Config,
    teachers: Sequence[str | dict],
    images: Images,
    out: Path,
    options: dict[str, Any] | None,
    class_map: dict[str, str],
    claim: Callable[[Path, list[str]], None] = claim_output,
) -> list[TeacherSpec]:
    """Find each teacher, or train it beside `out`, once `out` is known to be free."""
    if not teachers:
        raise MmsslError("Name at least one teacher.")
    if cfg.get("launcher", "none") != "none" and not is_distributed():
        init_dist(cfg.launcher)
    entries = [TeacherEntry.of(os.fspath(one) if isinstance(one, os.PathLike) else one) for one in teachers]
    own = {entry.config: load_second_config(entry.config, cfg, options) for entry in entries if entry.config}
    inputs = [file for one in (cfg, *own.values()) for file in input_files(one)]
    inputs += [*([images] if isinstance(images, str | os.PathLike) else images), *(e.checkpoint or "" for e in entries)]
    claim(out, inputs)
    classes = standalone.categories(cfg)[0]
    specs = [find_teacher(entry, cfg, own.get(entry.config or ""), classes, class_map) for entry in entries]
    refuse_unknown(
        map(name_key, class_map),
        [name_key(n) for spec in specs for n in spec.classes],
        "For --class-map, the teachers' list of classes",
    )
    for spec in specs:
        spec.labels_in(classes or specs[0].classes)
    folder = out.with_name(f"{out.stem}_teachers")
    return [
        spec if spec.checkpoint else standalone.train_teacher(cfg, entry, folder / Path(entry.config or "own").stem)
        for spec, entry in zip(specs, entries)
    ]
