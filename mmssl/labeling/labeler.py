"""Reliable pseudo-label generation: its settings, and its hook."""

from __future__ import annotations

import copy
import inspect
import shutil
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.errors import MmsslError
from mmssl.io.digest import annotations_digest, digest, file_digest
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations, Id, PoolImage
from mmssl.labeling.ensemble import Ensemble, Member, View
from mmssl.labeling.holdout import calibrate, fit_focus
from mmssl.labeling.outside import Outside, results_source, stored_source
from mmssl.labeling.pool_pass import Labeling, Labels
from mmssl.labeling.store import PredictionStore, Source
from mmssl.mmconfig.datasets import inference_loader, leaves
from mmssl.plan import refuse_unknown
from mmssl.ranks import on_first_rank
from mmssl.registry import HOOKS, TASK_UTILS
from mmssl.selection.screening import can_save_work
from mmssl.selection.thresholds import ClassThresholdFilter

DEFAULT_SIZES, DEFAULT_WEIGHTS = (0.5, 0.71, 1.0, 1.41, 2.0), (1, 2, 3, 2, 1)
SCORE_FLOOR = 0.01


@dataclass
class Context:
    """What a labelling knows besides its models. The labelled set and the hold-out steer derived thresholds."""

    pool: PoolIndex
    classes: tuple[str, ...]
    category_ids: tuple[Id, ...]
    labeled: Annotations | None = None
    holdout: Annotations | None = None
    in_use: Container[str] = ()
    earlier: dict[str, PredictionStore] = field(default_factory=dict)  # the last labelling's stores, by role

    def max_boxes(self) -> int:
        return max([1000, *(2 * len(image.labels) for image in (self.labeled.images if self.labeled else ()))])


@HOOKS.register_module()
class RPGHook(Hook):
    """Labels a pool. `SelfTrainingLoop` calls it before each round; as a custom hook it runs after training.

    Args:
        unlabeled: The pool, with its images under `image_dir`. The loop supplies its own.
        sizes: The long side of each view in pixels or, as floats, relative to the test pipeline's.
        size_weights: Each size's weight in the fusion. By default it also depends on each box's size.
        flip: Mirror every second size. By default, if training mirrors images.
        fusion: `WeightedBoxesFusion` or `EnsembleBoxesFusion`.
        filter: The settings of `ClassThresholdFilter`.
        outside: Result files that join the fusion; see `Outside`.
        earlier_weight: The weight of the last round's fusion beside the student's 1; 0 for the student alone.
        screen: Skip views of images that cannot qualify, when that saves work.
    """

    priority = "LOWEST"

    def __init__(
        self,
        unlabeled: Any = None,
        image_dir: str | None = None,
        sizes: Sequence[float] | None = None,
        size_weights: Sequence[float] | None = None,
        flip: bool | None = None,
        fusion: dict | None = None,
        filter: dict | None = None,
        outside: Sequence[dict | str] = (),
        earlier_weight: float = 0.0,
        screen: bool = True,
        batch_size: int = 8,
    ) -> None:
        self.unlabeled, self.image_dir = unlabeled, image_dir
        self.sizes = DEFAULT_SIZES if sizes is None else tuple(np.atleast_1d(np.array(sizes, object)))
        self.size_weights = size_weights or (DEFAULT_WEIGHTS if sizes is None else (1,) * len(self.sizes))
        self.fits_focus = not size_weights and len(self.sizes) > 1
        if len(self.sizes) != len(self.size_weights) or not min(*self.sizes, *self.size_weights, batch_size) > 0:
            raise MmsslError(
                f"rpg needs positive sizes with a positive weight each, not {self.sizes} with {self.size_weights}."
            )
        if any((size < 8) if isinstance(size, int) else (size > 8) for size in self.sizes):
            raise MmsslError(f"Give rpg.sizes as pixels, such as 640, or as factors, such as 1.0; not {self.sizes}.")
        self.flip, self.earlier_weight, self.screen, self.batch_size = flip, earlier_weight, screen, batch_size
        self.fusion_cfg = {"type": "mmssl.WeightedBoxesFusion", **(fusion or {})}
        self.fusion = build_part(TASK_UTILS, self.fusion_cfg, "rpg.fusion")
        self.filter: ClassThresholdFilter = build_part(
            TASK_UTILS, {"type": "mmssl.ClassThresholdFilter", **(filter or {})}, "rpg.filter"
        )
        entries = [outside] if isinstance(outside, str | dict) else outside
        self.outside = [
            build_part(None, {"type": Outside, **({"results": e} if isinstance(e, str) else e)}, "rpg.outside")
            for e in entries
        ]

    def before_train(self, runner: Runner) -> None:
        if not self.unlabeled or next(iter_pool(self.unlabeled, self.image_dir), None) is None:
            raise MmsslError(f"RPGHook needs a pool of images, but `unlabeled` is {self.unlabeled!r}.")

    def after_train(self, runner: Runner) -> None:
        from mmssl.run.standalone import label_after_training  # it imports this module

        label_after_training(self, runner)

    def ensemble(self, members: Sequence[Member], max_boxes: int, score_floor: float | None) -> Ensemble:
        flip = _trains_on_mirror_images(members[0].cfg) if self.flip is None else self.flip
        sizes = [
            (size, flip and i % 2 == 1, weight) for i, (size, weight) in enumerate(zip(self.sizes, self.size_weights))
        ]
        sizes.sort(key=lambda size: -size[2])
        # After its weightiest size, each member starts at another one, so that early views differ in both.
        orders = [
            sizes[:1] + [sizes[1:][(m + k) % (len(sizes) - 1)] for k in range(len(sizes) - 1)]
            for m in range(len(members))
        ]
        views = [View(m, *order[k]) for k in range(len(sizes)) for m, order in enumerate(orders)]
        return Ensemble(members, views, self.fusion, self.batch_size, max_boxes, score_floor)

    def check(self, context: Context) -> None:
        """Raise now what would otherwise stop the run after its teachers have trained."""
        self.filter.given(context.classes)
        for source in self.outside:
            results_source(source.results, source.weight, context.pool, context.category_ids)

    def label(self, members: Sequence[Member], context: Context, folder: Path) -> Labels:
        """Label the pool. Predictions are kept in `folder`, and reused while only the filter changes."""
        ensemble = self.ensemble(members, context.max_boxes(), self._score_floor(context))
        stores = self.stores(members, context, folder)
        on_first_rank(lambda: _remove_others(folder, [store.folder for store in stores.values()]))
        calibration = None
        if context.holdout:
            store = stores["holdout"]
            if self.fits_focus:
                ensemble.focus = fit_focus(ensemble, store, context.holdout)
            calibration = calibrate(ensemble, store, context.holdout, self._sources("holdout", store, context))
        return Labeling(
            ensemble,
            stores["pool"],
            self.filter,
            context.classes,
            context.category_ids,
            context.labeled,
            calibration,
            self._sources("pool", stores["pool"], context),
            context.in_use,
            self.screen,
        ).run()

    def stores(self, members: Sequence[Member], context: Context, folder: Path) -> dict[str, PredictionStore]:
        """Where the predictions for the pool and the hold-out lie. The names change with all that shapes them."""
        views = self.ensemble(members, 0, None).views
        shaping = [
            [
                [
                    m.digest,
                    m.weight,
                    m.cfg.model.get("test_cfg"),
                    leaves(inference_loader(m.cfg).dataset)[0]["pipeline"],
                ]
                for m in members
            ],
            views,
            self.fusion_cfg,
            self._score_floor(context),
            self.outside_digests(),
            [store.folder.name for store in context.earlier.values()] + [self.earlier_weight] * bool(context.earlier),
        ]
        pools = {"pool": context.pool}
        if holdout := context.holdout:
            shaping += [annotations_digest(holdout)] if self.fits_focus else []
            images = [PoolImage(image.id, image.path, image.file_name, {}) for image in holdout.images]
            pools["holdout"] = on_first_rank(lambda: PoolIndex.build(images, folder / "holdout.jsonl"))
        return {
            role: PredictionStore(
                folder / f"{role}_{digest([pool.digest, shaping])}", pool, len(context.classes), len(views)
            )
            for role, pool in pools.items()
        }

    def _score_floor(self, context: Context) -> float:
        """Weaker boxes cost time and disk, and hardly move a fused score."""
        return min(SCORE_FLOOR, float(np.nanmin(self.filter.given(context.classes)[:2], initial=1)) / 2)

    def outside_digests(self) -> list[Any]:
        return [[file_digest(s.results), s.holdout and file_digest(s.holdout), s.weight] for s in self.outside]

    def can_pass_on(self, members: Sequence[Member], context: Context) -> bool:
        """Whether this labelling predicts fully for every image, so that the next can use it as a source."""
        wanted = self.filter.wanted(len(context.pool), len(context.labeled.images) if context.labeled else 0)
        return self.earlier_weight > 0 and not can_save_work(len(context.pool), wanted, len(members) * len(self.sizes))

    def _sources(self, role: str, store: PredictionStore, context: Context) -> list[Source]:
        files = [(source.results if role == "pool" else source.holdout, source.weight) for source in self.outside]
        sources = [results_source(file, weight, store.pool, context.category_ids) for file, weight in files if file]
        if role in context.earlier:
            sources.append(stored_source(context.earlier[role], self.earlier_weight))
        return sources


def build_rpg(settings: dict | None) -> RPGHook:
    settings = {key: value for key, value in (settings or {}).items() if key != "priority"}
    return build_part(HOOKS, {"type": "mmssl.RPGHook", **settings}, "rpg")


def build_part(registry: Any, settings: dict, where: str) -> Any:
    """Build from a config's dictionary, with a plain message for a misspelt type or key."""
    settings = copy.deepcopy(dict(settings))
    name = settings.pop("type")
    if (kind := registry.get(name) if isinstance(name, str) else name) is None:
        raise MmsslError(f"{where} has the unknown type {name!r}.")
    parameters = inspect.signature(kind).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        refuse_unknown(settings, list(parameters), where)
    return kind(**settings)


def _trains_on_mirror_images(cfg: Config) -> bool:
    return any(
        ("Flip" in type_name(step) and step.get("direction", "horizontal") == "horizontal" and step.get("prob"))
        or (type_name(step) in ("FastMosaic", "CropMosaic") and step.get("flip_prob", 0.5))
        for step in dicts_in(cfg.get("train_dataloader"))
    )


def _remove_others(folder: Path, current: list[Path]) -> None:
    for stale in [*folder.glob("pool_*"), *folder.glob("holdout_*")]:
        if stale not in current:
            shutil.rmtree(stale)
