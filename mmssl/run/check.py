"""Trying out all that a run needs, without training."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import Runner

from mmssl.compat.stack import check_stack
from mmssl.io.annotations import write_coco
from mmssl.models.loading import build_model
from mmssl.models.tuning import half_type
from mmssl.models.uncertain import describe_support
from mmssl.report.text import text_table
from mmssl.run.self_training import SelfTraining
from mmssl.training.schedule import Schedule


def describe_run(cfg: Config, world_size: int, scratch: Path) -> Iterator[str]:
    """Yield what has been found to work, and raise at the first thing that does not."""
    versions = check_stack(needs_mmyolo=cfg.get("default_scope") == "mmyolo")
    yield "Stack: " + ", ".join(f"{name} {version}" for name, version in versions.items())
    precision = str(half_type(get_device()) or torch.float32).removeprefix("torch.")
    yield f"Device: {get_device()}, where the tuned path uses {precision}"

    run = SelfTraining(cfg)
    data, options = run.data, run.options
    yield f"Labelled: {len(data.labeled.images):,} images; boxes: " + ", ".join(
        f"{name} {count:,}" for name, count in zip(data.labeled.classes, data.labeled.box_counts())
    )
    yield f"Hold-out: {data.holdout_source}" + (f", {len(data.holdout.images):,} images" if data.holdout else "")
    yield f"Test set: {len(data.test.images):,} images" if data.test else "Test set: none with labels"
    pool_size = len(run.open_pool(scratch).pool) if options.needs_pool else 0
    if pool_size:
        yield f"Pool: {pool_size:,} images"
    yield from data.notes

    model = build_model(cfg.model)
    yield f"Model: {type(model).__name__}, {sum(p.numel() for p in model.parameters()):,} parameters"
    yield f"Uncertain boxes: {describe_support(model)}"
    write_coco(scratch / "inputs" / "labeled.json", data.labeled, absolute=True)
    stage_cfg = run.recipe(options.plan()[-1]).build(scratch, Schedule(1, 1), Schedule(1, 1), None, pseudo=False)
    stage_cfg.train_dataloader.update(num_workers=0, persistent_workers=False)
    next(iter(Runner.build_dataloader(stage_cfg.train_dataloader, seed=0)))

    rows = []
    for stage in filter(options.selects, options.plan()):
        if stage.kind == "teacher" and options.teachers:
            rows.append([f"{stage.name} (given)", "-", "-", "-"])
            continue
        labeled = len(data.training_images(stage, options).images)
        pseudo = 0 if stage.kind == "teacher" else run.rpg(stage).filter.wanted(pool_size, len(data.labeled.images))
        steps = run.recipe(stage).schedule(labeled + pseudo, len(data.labeled.images), world_size).steps
        bound = "up to " * bool(pseudo and options.round_epochs)
        rows.append(
            [stage.name, f"{labeled:,}", f"up to {pseudo:,}" if stage.kind == "round" else "-", f"{bound}{steps:,}"]
        )
    yield "\n" + text_table(["stage", "labelled", "pseudo-labelled", f"steps on {world_size} rank(s)"], rows)
