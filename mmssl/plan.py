"""The settings of `SelfTrainingLoop`, checked before any work starts."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from mmssl.errors import MmsslError

# What `train_cfg` inherits from the user's own loop, and hands on to each stage.
INNER_LOOP_KEYS = ("max_epochs", "max_iters", "val_begin", "val_interval", "dynamic_intervals")


class Stage(NamedTuple):
    kind: Literal["teacher", "round", "baseline"]
    number: int

    @property
    def name(self) -> str:
        """Also its folder within the run's."""
        return f"baseline/round_{self.number}" if self.kind == "baseline" else f"{self.kind}_{self.number}"

    @property
    def previous(self) -> Stage:
        """The stage whose weights a round starts from."""
        return Stage(self.kind, self.number - 1) if self.number > 1 else Stage("teacher", 1)


@dataclass
class Options:
    """See `docs/settings.md`."""

    unlabeled: Any = None
    image_dir: str | None = None
    max_pool: int | None = None
    pool_truth: str | None = None
    holdout: float | Literal["fold"] | None = None
    group_field: str | None = None
    group_pattern: str | None = None
    num_folds: int = 5
    num_teachers: int | None = None
    teachers: Sequence[str] = ()
    num_rounds: int = 2
    rotate_folds: bool = True
    round_steps: int | None = None
    round_epochs: int | None = None
    round_overrides: dict = field(default_factory=dict)
    patience: int | None = None
    labeled_share: float | None = 0.35
    labeled_finish: float = 0.25
    oversample_rare: bool = True
    average_rounds: bool = True
    rpg: dict = field(default_factory=dict)
    first_rpg: dict | None = None
    baseline: bool = False
    stages: Sequence[str] | None = None
    overwrite: bool = False

    @staticmethod
    def of(train_cfg: dict) -> Options:
        ours = {k: v for k, v in train_cfg.items() if k not in (*INNER_LOOP_KEYS, "type", "_scope_", "by_epoch")}
        refuse_unknown(ours, [option.name for option in fields(Options)], "train_cfg")
        return Options(**ours)

    def __post_init__(self) -> None:
        least = dict(num_folds=1, num_rounds=0, num_teachers=1, round_steps=1, round_epochs=1, patience=1, max_pool=1)
        for name, minimum in least.items():
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < minimum):
                raise MmsslError(f"train_cfg.{name} must be a whole number from {minimum} up, not {value!r}.")
        for name, others in (("holdout", (None, "fold")), ("labeled_share", (None,)), ("labeled_finish", (0,))):
            value = getattr(self, name)
            if value not in others and not (isinstance(value, float) and 0 < value < 1):
                raise MmsslError(f"train_cfg.{name} must be a share between 0 and 1 or one of {others}, not {value!r}.")
        if self.holdout == "fold" and (self.num_folds < 2 or not self.rotate_folds):
            raise MmsslError("holdout='fold' needs at least two folds, and rotate_folds=True.")
        if (self.num_teachers or 0) > self.num_folds:
            raise MmsslError(f"{self.num_teachers} teachers need as many folds, but num_folds is {self.num_folds}.")
        if self.round_steps and self.round_epochs:
            raise MmsslError("Give either round_steps or round_epochs, and set the other to None.")
        self.teachers = [self.teachers] if isinstance(self.teachers, str) else list(self.teachers or ())
        self.stages = [self.stages] if isinstance(self.stages, str) else self.stages
        refuse_unknown(self.stages or (), [stage.name for stage in self.plan()], "train_cfg.stages")
        if self.needs_pool and not self.unlabeled:
            raise MmsslError("train_cfg.unlabeled must name the pool: a folder, a COCO file or a list of paths.")

    def plan(self) -> list[Stage]:
        """All stages of the run, in order."""
        teachers = range(1, (len(self.teachers) or self.num_teachers or self.num_folds) + 1)
        rounds = range(1, self.num_rounds + 1)
        return [
            *(Stage("teacher", number) for number in teachers),
            *(Stage("round", number) for number in rounds),
            *(Stage("baseline", number) for number in rounds if self.baseline),
        ]

    def selects(self, stage: Stage) -> bool:
        return self.stages is None or stage.name in self.stages

    @property
    def needs_pool(self) -> bool:
        return any(stage.kind == "round" and self.selects(stage) for stage in self.plan())

    def left_out_fold(self, stage: Stage) -> int | None:
        if self.num_folds == 1 or not (stage.kind == "teacher" or self.rotate_folds):
            return None
        return (stage.number - 1) % self.num_folds


def refuse_unknown(given: Iterable[str], known: Sequence[str], where: str) -> None:
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(known)}."
            raise MmsslError(f"{where} has no {name!r}. {hint}")
