"""Labelling and prediction outside a self-training run, by the same code."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.runner import Runner

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.compat.checkpoints import use_safe_checkpoints
from mmssl.compat.config_tree import type_name
from mmssl.errors import MmsslError
from mmssl.io.annotations import write_coco
from mmssl.io.digest import file_digest
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Id
from mmssl.io.results import write_results
from mmssl.labeling.ensemble import Member
from mmssl.labeling.labeler import Context, RPGHook, build_rpg
from mmssl.mmconfig.datasets import annotation_file, find_image_dir, head_classes, leaves, named_classes, read_split
from mmssl.mmconfig.loading import is_self_training, refuse_beyond_boxes
from mmssl.plan import Options
from mmssl.progress import say
from mmssl.ranks import failing_together, on_first_rank
from mmssl.report.text import label_table, labelling_notes
from mmssl.run.data import index_pool, load_data, require_images
from mmssl.run.folder import locked_by_all_ranks


def member(cfg: Config, checkpoint: str | Path) -> Member:
    refuse_beyond_boxes(cfg)
    if not Path(checkpoint).is_file():
        raise MmsslError(f"There is no checkpoint at {checkpoint}.")
    return Member(cfg, checkpoint, file_digest(checkpoint))


def configured_rpg(cfg: Config, sizes: Sequence[int] | None = None) -> RPGHook:
    """The labelling that the config describes, in its loop or as a hook, or else the default."""
    hooks = [hook for hook in cfg.get("custom_hooks") or () if type_name(hook) == "RPGHook"]
    settings = (cfg.train_cfg.get("rpg") if is_self_training(cfg) else hooks and hooks[0]) or {}
    return build_rpg({**settings, "sizes": sizes, "size_weights": None} if sizes else settings)


def label(
    rpg: RPGHook, members: Sequence[Member], unlabeled: Any, image_dir: str | None, out: Path, predictions: Path
) -> None:
    """Write pseudo-labels. The config's labelled set and hold-out, where they exist, steer derived thresholds."""
    cfg = members[0].cfg
    with failing_together(out.parent), locked_by_all_ranks(predictions):
        context, notes = on_first_rank(lambda: _context(cfg, members, unlabeled, image_dir, predictions / "pool.jsonl"))
        rpg.check(context)
        labels = rpg.label(members, context, predictions)
        on_first_rank(lambda: write_coco(out, labels.pseudo))
    for line in [*notes, *labelling_notes(labels.record), "\n" + label_table({out.name: labels.record})]:
        say(line)


def _context(
    cfg: Config, members: Sequence[Member], unlabeled: Any, image_dir: str | None, index: Path
) -> tuple[Context, list[str]]:
    image_dir = image_dir or find_image_dir(cfg, unlabeled)
    if not _has_data(cfg, "train"):
        note = "The config's labelled data is absent, so thresholds cannot be derived; classes without one use 0.5."
        return Context(_index(unlabeled, image_dir, index), *_categories(cfg, members)), [note]
    run = Options.of({**cfg.train_cfg, "unlabeled": unlabeled}) if is_self_training(cfg) else None
    options = replace(
        run or Options(unlabeled), image_dir=image_dir, max_pool=None, num_folds=run.num_folds if run else 1
    )
    data = load_data(cfg, options)
    pool, notes = index_pool(options, data, index)
    # Only a self-training run keeps a cut hold-out from its models.
    holdout = data.holdout if run or data.holdout_source == "val_dataloader" else None
    return Context(pool, data.labeled.classes, data.labeled.category_ids, data.labeled, holdout, data.in_use), notes


def predict(rpg: RPGHook, members: Sequence[Member], images: Any, image_dir: str | None, out: Path) -> None:
    """Write every fused detection as COCO results. An interrupted call continues where it stopped."""
    image_dir = image_dir or find_image_dir(members[0].cfg, images)
    scratch = out.with_name(f".{out.name}.predictions")
    with failing_together(out.parent), locked_by_all_ranks(scratch):
        classes, category_ids = on_first_rank(lambda: _categories(members[0].cfg, members))
        context = Context(
            on_first_rank(lambda: _index(images, image_dir, scratch / "pool.jsonl")), classes, category_ids
        )
        rpg.outside = []  # those are results for the pool
        store, everything = rpg.stores(members, context, scratch)["pool"], np.ones(len(context.pool), bool)
        store.fill(rpg.ensemble(members, context.max_boxes(), None), store.final, everything, [], (), "Predicting")

        def write() -> None:
            for _, reason in store.skipped(store.final):
                say(f"Skipped {reason}")
            write_results(out, ((o.image.id, o.fused) for o in store.outcomes(everything)), category_ids)
            shutil.rmtree(scratch)

        on_first_rank(write)
    say(f"Wrote the detections on {len(context.pool):,} images to {out}.")


def label_after_training(rpg: RPGHook, runner: Runner) -> None:
    """Label with the model just trained, as its checkpoint would hold it: an EMA's weights, if there is one."""
    folder = Path(runner.work_dir)
    use_safe_checkpoints()
    runner.save_checkpoint(str(folder), "labeller.pth", save_optimizer=False, save_param_scheduler=False)
    labeller = on_first_rank(lambda: file_digest(folder / "labeller.pth"))
    members = [Member(runner.cfg, folder / "labeller.pth", labeller)]
    label(rpg, members, rpg.unlabeled, rpg.image_dir, folder / "pseudo_labels.json", folder / "predictions")


def _index(source: Any, image_dir: str | None, file: Path) -> PoolIndex:
    pool = PoolIndex.build(iter_pool(source, image_dir), file)
    require_images(pool, str(source))
    return pool


def _has_data(cfg: Config, split: str) -> bool:
    loader = cfg.get(f"{split}_dataloader")
    return bool(loader) and all(Path(annotation_file(leaf)).exists() for leaf in leaves(loader["dataset"]))


def _categories(cfg: Config, members: Sequence[Member]) -> tuple[tuple[str, ...], tuple[Id, ...]]:
    """The classes with the ids of the config's own annotations, or numbered from 1 where those are absent."""
    classes = named_classes(cfg)
    for split in ("train", "val", "test"):
        if _has_data(cfg, split):
            annotations = read_split(cfg, split, classes, check_images=False)
            return annotations.classes, annotations.category_ids
    stored = read_checkpoint(members[0].checkpoint).get("meta", {}).get("dataset_meta", {}).get("classes")
    classes = classes or tuple(stored or map(str, range(head_classes(cfg) or 0)))
    return classes, tuple(range(1, len(classes) + 1))
