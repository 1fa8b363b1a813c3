"""Trying out all that a run needs, without starting it."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.device import get_device

from mmssl.compat.stack import check_stack
from mmssl.evaluation.table import text_table
from mmssl.models.tuning import half_type
from mmssl.run.ledger import Ledger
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
    with tempfile.TemporaryDirectory() as scratch:
        for choice in setup.folder.path.glob("pool/max_*.npz"):
            shutil.copy(choice, scratch)
        setup.open_pool(Path(scratch), keyed=any(setup.folder.record(s) for s in setup.plan if s.teachers))
        if setup.pool:
            yield f"Pool: {len(setup.pool.pool):,} images"
        yield from data.notes
        Ledger(setup).pending()
        yield from rehearse(setup, setup.selected)
    yield "\n" + _plan_table(setup, ranks)


def _plan_table(setup: RunSetup, ranks: int) -> str:
    rows, data = [], setup.data
    for stage in setup.selected:
        if setup.spec(stage).checkpoint:
            rows.append([f"{stage.name} (given)", "-", "-", "-"])
            continue
        images, pseudo = data.training_images(stage), 0
        if stage.start and setup.pool:
            pseudo = setup.labeling_options(stage).build_filter().wanted(len(setup.pool.pool), len(data.labeled.images))
        steps = setup.recipe(stage).schedules(images, pseudo, data.labeled, ranks)[0].steps
        bound = "up to " * bool(pseudo and setup.options.round_epochs)
        kept = f"up to {pseudo:,}" if stage.teachers else "-"
        rows.append([stage.name, f"{len(images.images):,}", kept, f"{bound}{steps:,}"])
    return text_table(["stage", "labelled", "pseudo-labelled", f"steps on {ranks} rank(s)"], rows)
