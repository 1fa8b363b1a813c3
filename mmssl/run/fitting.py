"""Writing a config for those who have only folders."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.device import get_device

from mmssl.compat.config_files import config_text
from mmssl.errors import MmsslError, refuse_unknown
from mmssl.io.annotations import read_annotations
from mmssl.io.layouts import LabeledSet, find_split, find_splits
from mmssl.io.ownership import claim_output, sealed_write
from mmssl.io.pool import StrPath, iter_pool
from mmssl.io.records import Annotations

MODELS = ("small", "medium", "large")
BATCH_SIZE, FEWEST_STEPS, HOLDOUT_SHARE = 16, 800, 0.15
LARGE_OBJECTS = 0.25  # of the image's side; half-size crops would cut most such objects


def write_config(
    labeled: StrPath,
    unlabeled: StrPath | Sequence[StrPath],
    work_dir: StrPath,
    val: StrPath | None = None,
    test: StrPath | None = None,
    model: str = "small",
    options: dict[str, Any] | None = None,
) -> Path:
    """Write `fit.py` into `work_dir`, with `options`. `val` and `test` take the place of any that `labeled` holds."""
    refuse_unknown([model], MODELS, "The list of models")
    work_dir, given = Path(work_dir), dict(val=val, test=test)
    pool = list(map(os.path.abspath, [unlabeled] if isinstance(unlabeled, str | os.PathLike) else unlabeled))
    file = work_dir / "fit.py"
    claim_output(file, remedy=f"To use it as it is, run: mmssl train {file}")
    next(iter_pool(pool))
    sets = find_splits(Path(labeled), work_dir)
    if "train" not in sets:
        raise MmsslError(f"{labeled} has no split named 'train'.")
    sets |= {split: find_split(Path(path), work_dir, split) for split, path in given.items() if path}
    train = sets["train"]
    images = read_annotations(train.file, train.image_dir, None, train.split, check_images=True)
    if not images.box_counts().any():
        raise MmsslError(f"{train.file} has no boxes.")

    settings = Config(dict(_base_=f"mmssl::fit/{model}.py", work_dir=str(work_dir.absolute()), **_recipe(images)))
    # Without a validation set, that loader only lends its pipeline.
    leaves = {f"{split}_dataloader.dataset": _leaf(own) for split, own in ({"val": train} | sets).items()}
    no_test = {} if "test" in sets else dict.fromkeys(["test_dataloader", "test_evaluator", "test_cfg"])
    loop = dict(unlabeled=pool) | ({} if "val" in sets else dict(holdout=HOLDOUT_SHARE))
    for changes in (leaves, no_test, dict(train_cfg=loop), options or {}):
        settings.merge_from_dict(changes)
    with sealed_write(file) as out:
        out.write(b"# Written by `mmssl fit`. You may edit it, and run it with `mmssl train`.\n")
        out.write(config_text(settings).encode())
    return file


def _leaf(own: LabeledSet) -> dict[str, Any]:
    folder = own.image_dir or (own.file if own.file.is_dir() else own.file.parent)
    return dict(data_root="", ann_file=str(own.file), data_prefix=dict(img=str(folder)), split=own.split)


def _recipe(labeled: Annotations) -> dict[str, Any]:
    """Classes that have boxes, the images' usual size up to a limit, and some tens of epochs."""
    largest, epochs, workers = (512, 40, 0) if get_device() == "cpu" else (640, 150, min(8, os.cpu_count() or 1))
    sides = [max(image.width, image.height) for image in labeled.images]
    size = int(np.clip(round(np.median(sides) / 64) * 64, 128, largest))
    objects = [np.sqrt((i.boxes[:, 2:] - i.boxes[:, :2]).prod(1)) / side for i, side in zip(labeled.images, sides)]
    loader: dict[str, Any] = dict(num_workers=workers)
    if np.median(np.concatenate(objects)) > LARGE_OBJECTS:
        mosaic = dict(type="mmssl.FastMosaic", img_scale=(size, size))
        loader["dataset"] = dict(pipeline=[mosaic, dict(type="mmdet.PackDetInputs", meta_keys=())])
    return dict(
        classes=tuple(name for name, count in zip(labeled.classes, labeled.box_counts()) if count),
        input_size=size,
        batch_size=BATCH_SIZE,
        steps=max(FEWEST_STEPS, round(epochs * len(sides) / BATCH_SIZE)),
        train_dataloader=loader,
    )
