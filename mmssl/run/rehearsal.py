"""Trying every kind of stage on a few real images, so that what would stop the run stops it now."""

from __future__ import annotations

import importlib.util
import io
import os
import shutil
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import get_world_size

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.compat.runner import first_and_last_step, fresh_runner, unwrap
from mmssl.errors import MmsslError, message_of
from mmssl.evaluation.scoring import score
from mmssl.io.records import Annotations, LabeledImage
from mmssl.mmconfig.datasets import split_leaves
from mmssl.models.tuning import describe_speedups
from mmssl.models.uncertain import describe_support
from mmssl.plan import Stage
from mmssl.progress import following
from mmssl.ranks import gather, on_first_rank
from mmssl.run.estimate import has_to_label
from mmssl.run.folder import WEIGHTS_FILE
from mmssl.run.pace import LONGEST_STEP, Pace, Paces, kind_of, now, time_steps
from mmssl.run.pool import some_paths
from mmssl.run.scoring import detect
from mmssl.run.setup import RunSetup
from mmssl.run.steps import write_inputs
from mmssl.run.weights import export_weights
from mmssl.teachers.base import TeacherSpec, View
from mmssl.teachers.opening import first_frame, open_teacher
from mmssl.training.stage_config import RESUME_FILE, Launch

IMAGES = 4


def rehearse(setup: RunSetup, stages: Sequence[Stage], paces: Paces) -> Iterator[str]:
    """Train some steps, score, and predict at each view, once for each detector and once for the rounds.

    A finished teacher that has yet to label does only that. `paces` gets how long all this took.
    """
    kinds: dict[object, Stage] = {}
    for stage in [*stages, *on_first_rank(lambda: _waiting_teachers(setup, stages))]:
        kinds.setdefault(kind_of(setup, stage), stage)
    # Several nodes share only the work folder.
    parent = setup.folder.path if get_world_size() > 1 else None
    scratch = Path(on_first_rank(lambda: tempfile.mkdtemp(prefix=".rehearsal_", dir=parent)))
    try:
        for kind, stage in kinds.items():
            paces[kind] = Pace()
            yield from _rehearse(setup, stage, scratch, paces[kind], finished=stage not in stages)
        gather(None)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _waiting_teachers(setup: RunSetup, stages: Sequence[Stage]) -> list[Stage]:
    teachers = [teacher for stage in stages if has_to_label(setup, stage) for teacher in stage.teachers]
    return [one for one in teachers if setup.spec(one).cfg is None or setup.folder.find_weights(one)]


def _pupil(setup: RunSetup, stage: Stage) -> Stage | None:
    """The first round that a stage of this kind labels for."""
    kind = None if stage.twin else kind_of(setup, stage)
    return next((other for other in setup.plan if any(kind_of(setup, one) == kind for one in other.teachers)), None)


def _rehearse(setup: RunSetup, stage: Stage, scratch: Path, pace: Pace, finished: bool) -> Iterator[str]:
    folder, scoring = scratch / stage.name, _few(setup.data.scoring_images(stage), 3)
    spec = setup.trained(stage) if finished else setup.spec(stage)
    if not spec.checkpoint:
        with _trying(stage, "a training step"):
            start = now()
            facts = _train(setup, stage, scratch, scoring, pace)
            spec = export_weights(spec, [folder / RESUME_FILE], folder / WEIGHTS_FILE)
            pace.overhead += now() - start
            pace.checkpoint = on_first_rank(lambda: (folder / RESUME_FILE).stat().st_size)
        yield from (f"{stage.name}: {fact}." for fact in facts)
    with _trying(stage, "scoring"):
        # Without a floor, since an untrained model would otherwise never get as far as NMS.
        laps: list[float] = []
        found = detect(spec, scoring, folder / "inputs" / "holdout.json", setup.upright, 0, laps)
        score(scoring, found, setup.data.ious)
    pace.scoring = min(laps, default=0)
    pace.weights = on_first_rank(lambda: os.path.getsize(spec.checkpoint) if spec.cfg and spec.checkpoint else 0)
    if setup.pool and (pupil := _pupil(setup, stage)):
        with _trying(stage, "labelling"):
            speedups = _predict(setup, pupil, spec, pace)
        known = len(set(spec.labels_in(setup.classes).tolist()) - {-1})
        votes = f", votes on {known} of the {len(setup.classes)} classes" * (known < len(setup.classes))
        yield f"{stage.name}: labels the pool{votes}; {speedups}."


@contextmanager
def _trying(stage: Stage, what: str) -> Iterator[None]:
    try:
        # The stage's log will have these lines and warnings.
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(record=True), following({}, may_draw=False):
            yield
    except Exception as error:  # the model and the pipelines are the user's own program
        place = traceback.extract_tb(error.__traceback__)[-1]
        text = str(error).partition("\nException raised from")[0].strip()
        reason = message_of(error) or f"{type(error).__name__} in {place.filename}, line {place.lineno}: {text}"
        raise MmsslError(f"A rehearsal of {stage.name} failed in {what}. {reason}") from error


def _few(images: Annotations, count: int) -> Annotations:
    """The first that have a box, and one more of each concatenated set."""
    usable = [image for image in images.images if not image.ignore.all()]
    firsts = {part: image for image in reversed(usable) for part in image.extras.get("parts", ())}
    return replace(images, images=list({image.path: image for image in [*usable[:count], *firsts.values()]}.values()))


def _made_up_labels(setup: RunSetup) -> Annotations:
    """A pool image with a label and an uncertain box."""
    assert setup.pool is not None
    path, pixels = first_frame(some_paths(setup.pool.pool), setup.upright)
    height, width = pixels.shape[:2]
    boxes = np.array([[0.1, 0.1, 0.5, 0.5], [0.55, 0.55, 0.9, 0.9]]) * ([width, height] * 2)
    image = LabeledImage(1, path, "", width, height, boxes, np.zeros(2, np.int64), np.array([False, True]), np.ones(2))
    return replace(setup.data.labeled, images=[image])


def _train(setup: RunSetup, stage: Stage, scratch: Path, scoring: Annotations, pace: Pace) -> list[str]:
    folder, recipe, images = scratch / stage.name, setup.recipe(stage), setup.data.training_images(stage)
    pseudo = _made_up_labels(setup) if stage.teachers else None
    on_first_rank(lambda: write_inputs(folder, labeled=_few(images, IMAGES), holdout=scoring, pseudo=pseudo))
    start = setup.load_from(stage)
    if stage.start:
        files = [scratch / stage.start.name / WEIGHTS_FILE, setup.spec(stage.start).checkpoint]
        files.append(on_first_rank(partial(setup.folder.find_weights, stage.start)))
        start = on_first_rank(lambda: next((str(file) for file in files if file and file.exists()), None))
    cfg = recipe.build(Launch(folder, *recipe.schedules(images, 0, setup.data.labeled, get_world_size()), start))
    batch, workers = cfg.train_dataloader.get("batch_size", 1), cfg.train_dataloader.get("num_workers", 0)
    if get_device() == "cpu":  # a GPU gets the whole batch, to show whether it fits
        batch = min(batch, 2)
    _quieten(cfg, recipe.own_validation)

    def measure(step: Callable[[Any], None]) -> None:
        start = now()
        time_steps(runner, step, pace, batch, workers)
        pace.overhead -= now() - start

    with fresh_runner(cfg) as runner:
        first_and_last_step(runner, batch, measure)
        runner.train()
        model, tuning = unwrap(runner.model), getattr(runner.optim_wrapper, "tuning", None)
        size = f"{type(model).__name__}, {sum(weight.numel() for weight in model.parameters()):,} parameters"
        facts = [f"trains {size}; " + (describe_speedups(tuning.describe()) if tuning else "on the stock path")]
        facts += [f"of uncertain boxes, {describe_support(model)}"] * bool(stage.teachers)
    kept = (hook["save_best"] for hook in cfg.custom_hooks if type_name(hook) == "SaveBestHook")
    return facts + [f"keeps its best weights by save_best={key!r}" for key in kept if cfg.get("val_cfg")]


def _quieten(cfg: Config, own_validation: bool) -> None:
    """No workers, a short validation, and no logging service, whose package must be there all the same."""
    for backend in dicts_in((cfg.get("visualizer") or {}).get("vis_backends")):
        package = type_name(backend).removesuffix("VisBackend").lower()
        stock = package in ("tensorboard", "wandb", "mlflow", "clearml", "neptune", "dvclive", "aim")
        if stock and package not in sys.modules and not importlib.util.find_spec(package):
            raise MmsslError(f"The config logs with {type_name(backend)}. Run: pip install {package}")
    if cfg.get("visualizer"):
        cfg.visualizer.vis_backends = []
    cfg.log_level = "ERROR"
    for loader in filter(None, [cfg.train_dataloader, cfg.get("val_dataloader")]):
        loader.update(num_workers=0, persistent_workers=False)
        loader.pop("prefetch_factor", None)
    for leaf in split_leaves(cfg, "val") if own_validation else ():
        leaf["indices"] = 1


def _predict(setup: RunSetup, pupil: Stage, spec: TeacherSpec, pace: Pace) -> str:
    assert setup.pool is not None
    labeler = setup.labeler(pupil)
    teacher = open_teacher(spec, labeler.limits(), setup.example)
    views: list[View] = [view for view, _ in labeler.views(teacher)]
    speedups, paths, pace.views = teacher.describe(), some_paths(setup.pool.pool), len(views)
    # A new shape is slow at first, which matters only where the pool is large enough for a longer look.
    count = min(labeler.options.batch_size, len(setup.pool.pool) // 64)
    for size in [1, count, count] if count else [1]:
        start = now()
        teacher.predict(
            [first_frame(paths[n * len(paths) // size :] + paths, setup.upright) for n in range(size)], views
        )
        pace.labeling = (now() - start) / size
        if pace.labeling * count > LONGEST_STEP or (size > 1 and pace.labeling * size > 1):
            break
    return speedups
