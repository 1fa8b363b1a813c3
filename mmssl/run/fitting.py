"""Writing a config for those who have only folders."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.device import get_device

from mmssl.compat.config_files import config_text
from mmssl.compat.stack import check_stack
from mmssl.errors import MmsslError, refuse_unknown
from mmssl.io.annotations import read_annotations
from mmssl.io.classes import name_key
from mmssl.io.digest import digest
from mmssl.io.export import FORMATS
from mmssl.io.layouts import LabeledSet, find_split, find_splits
from mmssl.io.ownership import claim_output, sealed_write
from mmssl.io.pool import StrPath, iter_pool
from mmssl.io.records import Annotations
from mmssl.mmconfig.loading import copy_config, is_self_training, load_config, read_config
from mmssl.mmconfig.model import refuse_beyond_boxes
from mmssl.mmconfig.stretch import stretch
from mmssl.mmconfig.variables import apply_settings, settings_first
from mmssl.plan import INNER_LOOP_KEYS
from mmssl.progress import say
from mmssl.run.budget import fit_into
from mmssl.run.cycles import EarlierRun
from mmssl.run.data import refuse_other_classes
from mmssl.run.folder import REVIEW_FOLDER
from mmssl.run.retargeting import leaf_of, score_on, set_classes, train_on

MODELS = ("small", "medium", "large")
BATCH_SIZE, FEWEST_STEPS, HOLDOUT_SHARE = 16, 800, 0.15
LARGE_OBJECTS = 0.25  # of the image's side; half-size crops would cut most such objects
ENOUGH_PIXELS, SIZE_FOR_LARGE = 28, 160  # across the median object; the input's long side
_HEADER = "# Written by `mmssl fit`. You may edit it, and run it with `mmssl train`.\n"
# Settings of a loop that speak of another run's pool or launch.
_NOT_INHERITED = ("unlabeled", "image_dir", "pool_truth", "stages", "overwrite", "continue_from")


def write_config(
    labeled: StrPath | None,
    unlabeled: StrPath | Sequence[StrPath] | None,
    work_dir: StrPath,
    val: StrPath | None = None,
    test: StrPath | None = None,
    model: StrPath | None = None,
    options: dict[str, Any] | None = None,
    minutes: float | None = None,
    continue_from: StrPath | None = None,
) -> Path:
    """Write `fit.py` into `work_dir`, with `options`. The arguments are those of `api.fit`."""
    if minutes is not None and not 0 < minutes < float("inf"):
        raise MmsslError(f"--minutes must be above 0, not {minutes}.")
    work_dir = Path(work_dir).absolute()
    pool = list(map(os.path.abspath, [unlabeled] if isinstance(unlabeled, str | os.PathLike) else unlabeled or ()))
    earlier = EarlierRun.open(continue_from, work_dir) if continue_from else None
    file = work_dir / "fit.py"
    claim_output(file, [model] if model else [], f"To use it as it is, run: mmssl train {file}")
    if pool:
        next(iter_pool(pool))
    if earlier:
        if val or test or model:
            raise MmsslError(
                "--from keeps the earlier run's hold-out, test set and model: drop --val, --test and --model."
            )
        if not labeled and not pool:
            raise MmsslError("--from needs something new: give --labeled, --unlabeled or both.")
        settings = _next_cycle(earlier, labeled, work_dir)
    elif labeled and pool:
        settings = _first_cycle(labeled, dict(val=val, test=test), os.fspath(model or MODELS[0]), work_dir)
    else:
        raise MmsslError("Give --labeled and --unlabeled, or a run to continue with --from.")
    _change(settings, {"work_dir": str(work_dir), "train_cfg.unlabeled": pool or None})
    _change(settings, options or {})
    if minutes:
        _write_for(minutes, file, settings)
    else:
        _write(file, settings)
    return file


def _change(settings: Config, changes: dict[str, Any]) -> None:
    with settings_first():
        settings.merge_from_dict(changes)
    apply_settings(settings)


def _write(file: Path, settings: Config, remark: str = "") -> None:
    with sealed_write(file) as out:
        out.write((_HEADER + remark + config_text(settings)).encode())


def _write_for(minutes: float, file: Path, settings: Config) -> None:
    """The same request keeps its file, since a second measurement would disown the stages that are done."""
    remark = f"# Its length was chosen for {minutes:g} minutes (request {digest(config_text(settings))}).\n"
    if file.exists() and file.read_bytes().startswith((_HEADER + remark).encode()):
        return
    _write(file, settings)
    ratio, loop = fit_into(load_config(file), minutes)
    if "steps" in settings.get("written_for", settings if "_base_" in settings else ()):
        _change(settings, dict(steps=max(1, round(settings.steps * ratio))))
    else:
        stretch(settings, ratio, ratio)
    settings.train_cfg.update(loop)
    _write(file, settings, remark)


def _find_sets(labeled: StrPath, work_dir: Path) -> dict[str, LabeledSet]:
    sets = find_splits(Path(labeled), work_dir)
    if "train" not in sets:
        raise MmsslError(f"{labeled} has no split named 'train'.")
    return sets


def _classes_with_boxes(images: Annotations) -> tuple[str, ...]:
    return tuple(name for name, count in zip(images.classes, images.box_counts()) if count)


def _first_cycle(labeled: StrPath, given: dict[str, StrPath | None], model: str, work_dir: Path) -> Config:
    if not model.endswith(".py"):
        refuse_unknown([model], MODELS, "Besides configs, the list of models")
    sets = _find_sets(labeled, work_dir)
    sets |= {split: find_split(Path(path), work_dir, split) for split, path in given.items() if path}
    train = sets["train"]
    images = read_annotations(train.file, train.image_dir, None, train.split, check_images=True)
    if not (classes := _classes_with_boxes(images)):
        raise MmsslError(f"{train.file} has no boxes.")
    val = sets.get("val", train)  # without a validation set, that loader only lends its pipeline
    if model in MODELS:
        check_stack(needs_mmyolo=True)
        settings = Config(dict(_base_=f"mmssl::fit/{model}.py", classes=classes, **_recipe(images)))
        settings.merge_from_dict({f"{s}_dataloader.dataset": leaf_of(own) for s, own in (sets | {"val": val}).items()})
        settings.update({} if "test" in sets else dict.fromkeys(["test_dataloader", "test_evaluator", "test_cfg"]))
    else:
        settings = _whole_config(model)
        set_classes(settings, classes)
        train_on(settings, train, classes)
        score_on(settings, val, sets.get("test"), classes)
        settings.train_cfg.pop("holdout", None)
    settings.merge_from_dict({} if "val" in sets else {"train_cfg.holdout": HOLDOUT_SHARE})
    return settings


def _whole_config(file: StrPath) -> Config:
    """Without its bases, so that they may change. A plain detector gets the method of our own models."""
    cfg = copy_config(load_config(file))
    refuse_beyond_boxes(cfg)
    if not (cfg.get("train_cfg") and cfg.get("train_dataloader")):
        raise MmsslError(f"{file} cannot be trained without a train_cfg and a train_dataloader.")
    loop = {key: value for key, value in cfg.train_cfg.items() if key not in _NOT_INHERITED}
    if not is_self_training(cfg):
        method = read_config(f"mmssl::fit/{MODELS[0]}.py").train_cfg.to_dict()
        loop = {key: value for key, value in method.items() if key not in INNER_LOOP_KEYS}
        loop |= {key: value for key, value in cfg.train_cfg.items() if key in INNER_LOOP_KEYS}
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    imports = list(dict.fromkeys(["mmssl", *([imports] if isinstance(imports, str) else imports)]))
    cfg.update(train_cfg=loop, resume=False, custom_imports={**(cfg.get("custom_imports") or {}), "imports": imports})
    return cfg


def _next_cycle(earlier: EarlierRun, labeled: StrPath | None, work_dir: Path) -> Config:
    settings, classes = _whole_config(earlier.config_file), tuple(earlier.summary.classes)
    settings.train_cfg.continue_from = str(earlier.folder.path)
    if not labeled:
        if earlier.folder.set_files[0].exists():
            train_on(settings, LabeledSet(earlier.folder.set_files[0]), classes)
        return settings
    sets = _find_sets(labeled, work_dir)
    if len(sets) > 1:
        say(f"Of {labeled}, only the split 'train' is used: the hold-out and the test set stay as they were.")
    train = _with_review_images(sets["train"], earlier)
    images, known = read_annotations(train.file, train.image_dir, None, train.split), set(map(name_key, classes))
    new = [name for name in _classes_with_boxes(images) if name_key(name) not in known]
    refuse_other_classes([*classes, *new], classes)
    train_on(settings, train, classes)
    return settings


def _with_review_images(own: LabeledSet, earlier: EarlierRun) -> LabeledSet:
    """A COCO file that was exported without its images finds them in the review folder that they came from."""
    if own.file.suffix.lower() != ".json":
        return own
    queues = [earlier.folder.path / name / REVIEW_FOLDER / FORMATS["coco"][0] for name in earlier.summary.rounds]
    folders = [own.image_dir, *reversed(queues)]
    holding = (one for one in folders if all(os.path.isfile(image.path) for image in iter_pool(own.file, one)))
    return own._replace(image_dir=next(holding, own.image_dir))


def _recipe(labeled: Annotations) -> dict[str, Any]:
    """The images' usual size, up to a limit, and some tens of epochs."""
    largest, epochs, workers = (512, 40, 0) if get_device() == "cpu" else (640, 150, min(8, os.cpu_count() or 1))
    sides = [max(image.width, image.height) for image in labeled.images]
    size = int(np.clip(round(np.median(sides) / 64) * 64, 128, largest))
    objects = [np.sqrt((i.boxes[:, 2:] - i.boxes[:, :2]).prod(1)) / side for i, side in zip(labeled.images, sides)]
    loader: dict[str, Any] = dict(num_workers=workers)
    usual = np.median(np.concatenate(objects))
    if get_device() == "cpu":  # where more steps are worth more than pixels that the objects do not need
        size = min(size, SIZE_FOR_LARGE if usual > LARGE_OBJECTS else math.ceil(ENOUGH_PIXELS / usual / 64) * 64)
    if usual > LARGE_OBJECTS:
        mosaic = dict(type="mmssl.FastMosaic", img_scale=(size, size))
        loader["dataset"] = dict(pipeline=[mosaic, dict(type="mmdet.PackDetInputs", meta_keys=())])
    return dict(
        input_size=size,
        batch_size=BATCH_SIZE,
        steps=max(FEWEST_STEPS, round(epochs * len(sides) / BATCH_SIZE)),
        train_dataloader=loader,
    )
