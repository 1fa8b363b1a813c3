"""A run's time and disk, from its plan and the paces of a rehearsal."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmssl.plan import Stage
from mmssl.run.pace import Pace, Paces, kind_of
from mmssl.run.pool import some_paths
from mmssl.run.setup import RunSetup
from mmssl.selection.screening import SHORTLIST, can_save_work, draw_sample

FINAL = "final comparison"
# Bytes that cannot be measured before a model is trained: an image's hash, one view's stored boxes, a scored image's
# results, an image's record with its labels, and the report with its pictures.
_HASH, _VIEW, _RESULTS, _LABELS, _REPORT = 1_000, 2_500, 20_000, 2_000, 4_000_000


def job_name(stage: Stage, what: str) -> str:
    return f"{stage.name}: {what}"


@dataclass
class Cost:
    """A stage's seconds. `labeling` has each teacher's, and `other` is its start, validation and scoring."""

    labeling: dict[Stage, float] = field(default_factory=dict)
    training: float = 0
    other: float = 0

    @property
    def seconds(self) -> float:
        return sum(self.labeling.values()) + self.training + self.other


@dataclass
class Estimate:
    """`disk` is what the folder gains at its fullest, in bytes. An earlier launch has `begun` some jobs."""

    costs: dict[Stage, Cost]
    final: float
    disk: float
    begun: list[str]

    @property
    def jobs(self) -> dict[str, float]:
        """Their seconds, in order."""
        jobs = {}
        for stage, cost in self.costs.items():
            jobs[job_name(stage, "labelling")] = sum(cost.labeling.values())
            jobs[job_name(stage, "training")] = cost.training
            jobs[job_name(stage, "scoring")] = cost.other
        return jobs | {FINAL: self.final}

    @property
    def seconds(self) -> float:
        return sum(self.jobs.values())

    def __str__(self) -> str:
        disk = f"{self.disk / 1e9:.1f} GB" if self.disk >= 1e9 else f"{self.disk / 1e6:.0f} MB"
        return f"The run will take about {in_words(self.seconds)}, and up to {disk} of disk."


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


def kept_images(setup: RunSetup, stage: Stage) -> int:
    """The most pool images that a round keeps, which also set the length of its baseline."""
    if not (stage.start and setup.pool):
        return 0
    return setup.labeling_options(stage).build_filter().wanted(len(setup.pool.pool), len(setup.data.labeled.images))


def planned_steps(setup: RunSetup, stage: Stage, ranks: int) -> int:
    data = setup.data
    schedules = setup.recipe(stage).schedules(
        data.training_images(stage), kept_images(setup, stage), data.labeled, ranks
    )
    return schedules[0].steps


def has_to_label(setup: RunSetup, stage: Stage) -> bool:
    return bool(stage.teachers and setup.pool) and not setup.folder.has_begun_training(stage)


def estimate(setup: RunSetup, stages: Sequence[Stage], paces: Paces, ranks: int) -> Estimate:
    """Of the stages that are still to be made. One that was interrupted counts with all its steps."""

    def pace(stage: Stage) -> Pace:
        return paces.get(kind_of(setup, stage), Pace())

    # The first stage of a rehearsal also pays for imports and downloads.
    overhead = min((own.overhead for own in paces.values() if own.overhead), default=0)
    costs, disk, data = {}, 0.0, setup.data
    for stage in stages:
        own, scored = pace(stage), len(data.scoring_images(stage).images)
        costs[stage] = cost = Cost(other=overhead + scored * own.scoring / ranks)
        disk += own.weights + scored * _RESULTS + len(data.labeled.images) * (_HASH + _LABELS)
        if not setup.spec(stage).checkpoint:
            cost.training = _training(setup, stage, own, ranks)
            cost.other += _validations(setup, stage) * scored * own.scoring / ranks
        if has_to_label(setup, stage):
            views = {teacher: pace(teacher).views for teacher in stage.teachers}
            images = {teacher: _labeled_images(setup, stage, teacher, views) for teacher in views}
            cost.labeling = {teacher: count * pace(teacher).labeling / ranks for teacher, count in images.items()}
            disk += sum(count * (_HASH + (views[teacher] + 1) * _VIEW) for teacher, count in images.items())
            disk += kept_images(setup, stage) * (_HASH + 2 * _LABELS) + _review_bytes(setup, stage)
    last = pace(stages[-1]) if stages else Pace()
    tested = len(data.test.images) if data.test and setup.plan[-1] in stages else 0
    # The last checkpoint is gone by the time that the baseline has its own best.pth.
    disk += last.weights + max(last.checkpoint, last.weights * setup.options.baseline) + 2 * tested * _RESULTS + _REPORT
    begun = [job_name(s, job) for s in stages if setup.folder.record(s) for job in ("labelling", "training")]
    return Estimate(costs, 2 * tested * last.scoring / ranks, disk, begun)


def _training(setup: RunSetup, stage: Stage, pace: Pace, ranks: int) -> float:
    steps = planned_steps(setup, stage, ranks)
    if not pace.cache:
        return steps * pace.step
    samples = steps * setup.recipe(stage).cfg.train_dataloader.get("batch_size", 1)
    passes = pace.cache.passes(samples, len(setup.data.training_images(stage).images) + kept_images(setup, stage))
    return steps * pace.step + passes * pace.cache.seconds


def _validations(setup: RunSetup, stage: Stage) -> int:
    """A stage of any length validates as often as its config does."""
    cfg = setup.recipe(stage).cfg
    loop = cfg.train_cfg
    length, usual = (loop.max_epochs, 1) if loop.get("max_epochs") else (loop.max_iters, 1000)
    interval = loop.get("val_interval", usual)
    return length // interval if cfg.get("val_cfg") is not None and interval < length else 0


def _labeled_images(setup: RunSetup, stage: Stage, teacher: Stage, views: dict[Stage, int]) -> float:
    """A teacher's work, in images at all its views. An image that screening stops has had at most two."""
    assert setup.pool is not None
    size, wanted = len(setup.pool.pool), kept_images(setup, stage)
    whole, evidence = size, setup.data.evidence(stage)
    options = setup.labeling_options(stage)
    shortlists = options.build_filter().shortlists(options.soft, bool(evidence))
    if options.screen and can_save_work(size, wanted, sum(views.values()), shortlists):
        whole = min(size, round((SHORTLIST if shortlists else 3) * wanted) + int(draw_sample(size).sum()))
    elif stage.number > 1 and not teacher.start:  # its predictions are stored
        return 0
    screening = (teacher == stage.teachers[0]) if shortlists else 1.5
    return whole + (size - whole) * min(1, screening / views[teacher]) + (len(evidence.images) if evidence else 0)


def _review_bytes(setup: RunSetup, stage: Stage) -> float:
    assert setup.pool is not None
    sizes = [os.path.getsize(path) for path in some_paths(setup.pool.pool)[:200] if os.path.isfile(path)]
    return float(np.mean(sizes or [0])) * min(setup.labeling_options(stage).review_images, len(setup.pool.pool))
