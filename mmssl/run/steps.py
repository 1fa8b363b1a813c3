"""A stage's two long steps: labelling the pool, and training."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from mmengine.dist import get_world_size

from mmssl.checkpoints.reading import is_readable
from mmssl.compat.console import quiet_console
from mmssl.compat.runner import fresh_runner
from mmssl.errors import MmsslError
from mmssl.evaluation.label_quality import judge_labels
from mmssl.io.annotations import write_coco
from mmssl.io.records import Annotations
from mmssl.io.review import for_labelling_tools, write_review
from mmssl.io.run_records import StageRecord
from mmssl.plan import Stage
from mmssl.progress import begin_job, say
from mmssl.ranks import on_first_rank
from mmssl.report.text import labelling_notes
from mmssl.run.estimate import job_name
from mmssl.run.exposure import stored_labels
from mmssl.run.folder import LABELS_FILE, REVIEW_FILE, REVIEW_FOLDER
from mmssl.run.setup import RunSetup
from mmssl.run.undertraining import labeled_share
from mmssl.training.hooks import Diverged
from mmssl.training.progress_hook import ProgressHook
from mmssl.training.schedule import Schedule
from mmssl.training.stage_config import CHOSEN_FILE, RESUME_FILE, Launch


def label_pool(setup: RunSetup, stage: Stage, record: StageRecord) -> Annotations:
    """A round that has begun to train keeps the labels that it began with."""
    folder, labeler, start = setup.folder.of(stage), setup.labeler(stage), time.monotonic()
    if on_first_rank(lambda: setup.folder.has_begun_training(stage)):
        with suppress(MmsslError):
            return stored_labels(setup, stage)
    say(f"{stage.name}: labelling the pool.")
    begin_job(job_name(stage, "labelling"))
    teachers = labeler.open(list(map(setup.trained, stage.teachers)), setup.example)
    labels = labeler.label(teachers, folder / "predictions")
    if setup.pool_truth:
        judge_labels(labels.stats, labels.pseudo, setup.pool_truth)
    record.labels, record.labeling_seconds = labels.stats, record.labeling_seconds or time.monotonic() - start

    def write() -> None:
        write_coco(folder / LABELS_FILE, labels.pseudo)
        write_coco(folder / "inputs" / "review.json", labels.review, absolute=True)
        write_coco(folder / REVIEW_FILE, for_labelling_tools(labels.review))
        write_review(folder / REVIEW_FOLDER, labels.review, setup.upright)

    on_first_rank(write)
    for line in labelling_notes(labels.stats):
        say(f"{stage.name}: {line}")
    return labels.pseudo


def write_inputs(folder: Path, **parts: Annotations | None) -> None:
    for name, images in parts.items():
        if images:
            write_coco(folder / "inputs" / f"{name}.json", images, absolute=True)


def train(setup: RunSetup, stage: Stage, record: StageRecord, pseudo: Annotations | None) -> Path:
    """Train, or go on training, and return the checkpoint that the config would keep."""
    folder, recipe, images = setup.folder.of(stage), setup.recipe(stage), setup.data.training_images(stage)
    twin = on_first_rank(lambda: stage.twin and setup.folder.finished(stage.twin))
    if twin:
        record.schedule, record.own_schedule = twin.schedule, twin.own_schedule
    if not record.schedule or not record.own_schedule:  # fixed from here on, also for another number of ranks
        lengths = recipe.schedules(images, len(pseudo.images) if pseudo else 0, setup.data.labeled, get_world_size())
        record.schedule, record.own_schedule = lengths
    if pseudo and not on_first_rank(lambda: setup.folder.has_begun_training(stage)):
        record.labeled_share = labeled_share(setup, stage)
    record.labeled_images, record.diverged = len(images.images), False

    def begin() -> bool:
        write_inputs(folder, labeled=images, holdout=setup.data.scoring_images(stage), pseudo=pseudo)
        setup.folder.save(stage, record)
        for file in (folder / RESUME_FILE, folder / CHOSEN_FILE):
            if not is_readable(file):
                file.unlink(missing_ok=True)
        return (folder / RESUME_FILE).exists()

    start = str(setup.trained(stage.start).checkpoint) if stage.start else setup.load_from(stage)
    schedules = Schedule(*record.schedule), Schedule(*record.own_schedule)
    launch = Launch(folder, *schedules, start, on_first_rank(begin), twin.steps if twin else None, record.labeled_share)
    steps = launch.stop_at or launch.schedule.steps
    say(f"{stage.name}: {'resuming' if launch.resume else 'training'}, {steps} steps in all.")
    begin_job(job_name(stage, "training"))
    try:
        with fresh_runner(recipe.build(launch)) as runner, quiet_console(setup.warned, prints=True):
            runner.register_hook(ProgressHook(steps))
            runner.train()
            record.steps = runner.iter
    except Diverged:
        record.diverged = True
        setup.folder.save(stage, record)
        raise
    return folder / (CHOSEN_FILE if on_first_rank((folder / CHOSEN_FILE).exists) else RESUME_FILE)
