"""Trying out all that a run needs, without starting it."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.device import get_device

from mmssl.compat.stack import check_stack
from mmssl.evaluation.table import text_table
from mmssl.models.tuning import half_type
from mmssl.progress import clock
from mmssl.run.estimate import Estimate, estimate, kept_images, planned_steps
from mmssl.run.ledger import Ledger
from mmssl.run.pace import Paces
from mmssl.run.rehearsal import rehearse
from mmssl.run.setup import RunSetup

_CLASSES_SHOWN = 100


def describe_run(cfg: Config, ranks: int) -> Iterator[str]:
    """Yield what has been found to work, and raise at the first thing that does not. Writes nothing that stays."""
    versions = check_stack(needs_mmyolo=cfg.get("default_scope") == "mmyolo")
    yield "Stack: " + ", ".join(f"{name} {version}" for name, version in versions.items())
    precision = str(half_type(get_device()) or torch.float32).removeprefix("torch.")
    yield f"Device: {get_device()}, where the tuned path uses {precision}"

    setup = RunSetup(cfg)
    data = setup.data
    counts = [f"{name} {count:,}" for name, count in zip(setup.classes, data.labeled.box_counts())]
    counts[_CLASSES_SHOWN:] = ["and more"] * (len(counts) > _CLASSES_SHOWN)
    yield f"Labelled: {len(data.labeled.images):,} images; boxes: {', '.join(counts)}"
    yield f"Hold-out: {data.holdout_source}" + (f", {len(data.holdout.images):,} images" if data.holdout else "")
    yield f"Test set: {len(data.test.images):,} images" if data.test else "Test set: none with labels"
    setup.folder.claim(setup.plan, setup.inputs())
    with trial_pool(setup):
        if setup.pool:
            yield f"Pool: {len(setup.pool.pool):,} images"
        yield from data.notes
        pending, paces = Ledger(setup).pending(), Paces()
        yield from rehearse(setup, setup.selected, paces)
        expected = estimate(setup, pending, paces, ranks)
    yield "\n" + _plan_table(setup, expected, ranks)
    yield str(expected) if pending else "Every stage is finished."


@contextmanager
def trial_pool(setup: RunSetup) -> Iterator[None]:
    """The run's pool, listed into a folder that does not stay."""
    with tempfile.TemporaryDirectory() as scratch:
        for choice in setup.folder.path.glob("pool/max_*.npz"):
            shutil.copy(choice, scratch)
        setup.open_pool(Path(scratch), keyed=any(setup.folder.record(s) for s in setup.plan if s.teachers))
        yield


def _plan_table(setup: RunSetup, expected: Estimate, ranks: int) -> str:
    rows = []
    for stage in setup.selected:
        time = clock(cost.seconds) if (cost := expected.costs.get(stage)) else "-"
        if setup.spec(stage).checkpoint:
            rows.append([f"{stage.name} (given)", "-", "-", "-", time])
            continue
        images, pseudo = len(setup.data.training_images(stage).images), kept_images(setup, stage)
        steps = "up to " * bool(pseudo and setup.options.round_epochs) + f"{planned_steps(setup, stage, ranks):,}"
        rows.append([stage.name, f"{images:,}", f"up to {pseudo:,}" if stage.teachers else "-", steps, time])
    return text_table(["stage", "labelled", "pseudo-labelled", f"steps on {ranks} rank(s)", "time"], rows)
