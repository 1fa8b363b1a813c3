"""Labelling and prediction outside a self-training run, by the same code."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config

from mmssl.compat.config_tree import type_name
from mmssl.errors import MmsslError
from mmssl.frames import Frames, checked_rate
from mmssl.io.annotations import write_coco
from mmssl.io.export import write_set
from mmssl.io.ownership import claim_output
from mmssl.io.pool import has_own_ids, iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Id
from mmssl.io.results import write_results
from mmssl.io.run_records import LabelStats
from mmssl.labeling.labeler import Labeler, LabelingData, Vote
from mmssl.labeling.options import LabelingOptions
from mmssl.mmconfig.datasets import SPLITS, find_image_dir, has_data, named_classes, read_split
from mmssl.mmconfig.loading import copy_config, is_self_training
from mmssl.mmconfig.pipelines import inference_leaf, loads_upright
from mmssl.plan import INNER_LOOP_KEYS, RunOptions, TeacherEntry
from mmssl.progress import say
from mmssl.ranks import failing_together, on_first_rank
from mmssl.report.text import label_table, labelling_notes
from mmssl.run.cycles import EarlierRun
from mmssl.run.data import FROM_LOADER, load_data
from mmssl.run.locks import locked_by_all_ranks
from mmssl.run.pool import index_pool, require_images, some_paths
from mmssl.run.self_training import self_train
from mmssl.run.setup import RunSetup, example_of
from mmssl.splits.stored import Cuts
from mmssl.teachers.base import Limits, TeacherSpec
from mmssl.teachers.opening import first_frame


def configured_labeling(cfg: Config, sizes: Sequence[int] | None = None) -> LabelingOptions:
    """The labelling that the config describes, in its loop or as a hook, or else the default."""
    settings = dict((cfg.train_cfg.get("rpg") or {}) if is_self_training(cfg) else _rpg_hook(cfg))
    settings.update(dict(sizes=sizes, size_weights=None) if sizes else {})
    return LabelingOptions.of(settings | dict.fromkeys(["unlabeled", "image_dir", "video_fps"]))


def _rpg_hook(cfg: Config) -> dict:
    return next((hook for hook in cfg.get("custom_hooks") or () if type_name(hook) == "RPGHook"), {})


def configured_fps(cfg: Config, video_fps: float | None) -> float:
    """The frames to take from a second of video: as given, or as in the config's loop or hook."""
    if video_fps is None:
        of_hook = {key: value for key, value in _rpg_hook(cfg).items() if key == "video_fps"}
        return RunOptions.of(cfg.train_cfg if is_self_training(cfg) else of_hook).video_fps
    return checked_rate(video_fps)


def categories(cfg: Config) -> tuple[tuple[str, ...], tuple[Id, ...]]:
    """The classes with the ids of the config's own annotations, or numbered from 1 where those are absent."""
    classes = named_classes(cfg)
    for split in filter(lambda split: has_data(cfg, split), SPLITS):
        annotations = read_split(cfg, split, classes, check_images=False)
        return annotations.classes, annotations.category_ids
    return classes or (), tuple(range(1, len(classes or ()) + 1))


def train_teacher(cfg: Config, entry: TeacherEntry, folder: Path) -> TeacherSpec:
    """Train a config on the labelled images of `cfg`, as a run without rounds would."""
    run, loop = copy_config(cfg), cfg.get("train_cfg") or {}
    kept = {key: loop[key] for key in (*INNER_LOOP_KEYS, "holdout", "group_field", "group_pattern") if key in loop}
    teachers = [msgspec.to_builtins(entry)]
    run.update(
        work_dir=str(folder), train_cfg=dict(kept, type="mmssl.SelfTrainingLoop", teachers=teachers, num_rounds=0)
    )
    setup = RunSetup(run)
    self_train(setup)
    return setup.trained(setup.plan[0])


def label(
    cfg: Config,
    options: LabelingOptions,
    teachers: Sequence[TeacherSpec],
    unlabeled: Any,
    image_dir: str | None,
    out: Path,
    predictions: Path,
    format: str | None = None,
    fps: float = RunOptions().video_fps,
) -> LabelStats:
    """Write pseudo-labels. The config's labelled set and hold-out, where they exist, steer derived thresholds."""
    with failing_together(out.parent), locked_by_all_ranks(predictions):
        data, notes = on_first_rank(lambda: _labeling_data(cfg, teachers, unlabeled, image_dir, predictions, fps))
        labeler = Labeler(options, data)
        labeler.check()
        labels = labeler.label(_votes(labeler, teachers, labeler.limits()), predictions)

        def write() -> None:
            if format:
                write_set(out, labels.pseudo, format, data.upright)
            else:
                claim_output(out)
                write_coco(out, labels.pseudo)

        on_first_rank(write)
    for line in [*notes, *labelling_notes(labels.stats), "\n" + label_table({out.name: labels.stats})]:
        say(line)
    return labels.stats


def predict(
    cfg: Config,
    options: LabelingOptions,
    teachers: Sequence[TeacherSpec],
    images: Any,
    image_dir: str | None,
    out: Path,
    fps: float,
) -> int:
    """Write every fused detection as COCO results. An interrupted call continues where it stopped."""
    scratch = out.with_name(f".{out.name}.predictions")
    with failing_together(out.parent):
        with locked_by_all_ranks(scratch):
            data = on_first_rank(lambda: _plain_data(cfg, teachers, images, image_dir, scratch, fps))
            labeler = Labeler(options, data)
            predicted = labeler.predict(_votes(labeler, teachers, data.limits(None)), scratch)

            def results() -> Iterator[Any]:
                for one in predicted:
                    if one.skipped:
                        say(f"Skipped {one.skipped}")
                    yield one.image.id, one.fused, one.image.file_name if data.positional else None

            on_first_rank(lambda: claim_output(out) or write_results(out, results(), data.category_ids))  # type: ignore[func-returns-value]
        on_first_rank(lambda: shutil.rmtree(scratch, ignore_errors=True))  # NFS keeps a folder whose lock is open
    say(f"Wrote the detections on {len(data.pool):,} images to {out}.")
    return len(data.pool)


def _votes(labeler: Labeler, teachers: Sequence[TeacherSpec], limits: Limits) -> list[Vote]:
    data = labeler.data
    example = (
        example_of(data.labeled, data.upright) if data.labeled else first_frame(some_paths(data.pool), data.upright)
    )
    return labeler.open(teachers, example, limits)


def _plain_data(
    cfg: Config, teachers: Sequence[TeacherSpec], source: Any, image_dir: str | None, folder: Path, fps: float
) -> LabelingData:
    frames = Frames(folder, fps)
    listed = frames.expand(iter_pool(source, image_dir or find_image_dir(cfg, source)))
    pool = PoolIndex.build(listed, folder, lambda image: image.fields.get("video_file"))
    require_images(pool, str(source), frames.notes)
    for note in frames.notes:
        say(note)
    classes, ids = categories(cfg)
    if not classes:
        classes, ids = teachers[0].classes, tuple(range(1, len(teachers[0].classes) + 1))
    upright = loads_upright(inference_leaf(cfg)["pipeline"])
    return LabelingData(pool.keyed(), classes, ids, bool(frames.videos) or not has_own_ids(source), upright=upright)


def _labeling_data(
    cfg: Config, teachers: Sequence[TeacherSpec], unlabeled: Any, image_dir: str | None, folder: Path, fps: float
) -> tuple[LabelingData, list[str]]:
    if not has_data(cfg, "train"):
        note = "The config's labelled data is absent, so thresholds cannot be derived; classes without one use 0.5."
        return _plain_data(cfg, teachers, unlabeled, image_dir, folder, fps), [note]
    in_run, cuts = is_self_training(cfg), Cuts()
    image_dir = image_dir or find_image_dir(cfg, unlabeled)
    pool_settings = dict(unlabeled=unlabeled, image_dir=image_dir, max_pool=None, video_fps=fps, out_of_fold=False)
    options = RunOptions.of((dict(cfg.train_cfg) if in_run else dict(num_folds=1)) | pool_settings)
    # A teacher from a run has been kept from that run's hold-out.
    runs = [run for spec in teachers if spec.checkpoint for run in spec.checkpoint.absolute().parents[:3]]
    if file := next(filter(Path.exists, (run / "split.json" for run in runs)), None):
        with suppress(MmsslError):
            cuts = Cuts.read(file)
    earlier = EarlierRun.open(options.continue_from, folder).read(cfg)[0] if options.continue_from else None
    data = load_data(cfg, options, cuts, earlier)
    pool, notes = index_pool(options, data, folder)
    # Only a self-training run keeps a cut hold-out from its models.
    holdout = data.holdout if in_run or data.holdout_source == FROM_LOADER else None
    own = data.labeled, holdout, data.in_use, loads_upright(inference_leaf(cfg)["pipeline"])
    return LabelingData(
        pool.keyed(), data.labeled.classes, data.labeled.category_ids, not has_own_ids(unlabeled), *own
    ), notes
