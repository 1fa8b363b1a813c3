"""The settings of `SelfTrainingLoop`, checked before any work starts, and the stages that follow from them."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from mmssl.errors import MmsslError, refuse_unknown
from mmssl.io.run_records import Kind

# What `train_cfg` inherits from the user's own loop, and hands on to each stage.
INNER_LOOP_KEYS = ("max_epochs", "max_iters", "val_begin", "val_interval", "dynamic_intervals")

FOUNDATION, FOLDS = "mmssl::teachers/dinov2.py", 5

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Share = Annotated[float, msgspec.Meta(gt=0, lt=1)]
_Settings = TypeVar("_Settings", bound=msgspec.Struct)


def checked(settings: dict[str, Any], kind: type[_Settings], where: str) -> _Settings:
    """A config's dictionary as a record, or a plain message for a misspelt key or a wrong value."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    refuse_unknown(settings, kind.__struct_fields__, where)
    try:
        return msgspec.convert({key: plain(value) for key, value in settings.items()}, kind, strict=False)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).partition(" - at `$")
        raise MmsslError(f"{where}{place.rstrip('`')} is wrong: {fault}.") from error


@dataclass(frozen=True)
class Stage:
    """One training, or one given teacher.

    Args:
        left_out: The fold that it does not train on.
        start: The stage whose weights it starts from; without one, it starts as its config does.
        teachers: The stages that label the pool for it.
        twin: For a baseline, the round whose steps it takes.
    """

    kind: Kind
    number: int
    left_out: int | None = field(default=None, compare=False)
    start: Stage | None = field(default=None, compare=False, repr=False)
    teachers: tuple[Stage, ...] = field(default=(), compare=False, repr=False)
    twin: Stage | None = field(default=None, compare=False, repr=False)

    @property
    def name(self) -> str:
        """Also its folder within the run's."""
        names = {"start": "start", "baseline": f"baseline/round_{self.number}"}
        return names.get(self.kind, f"{self.kind}_{self.number}")

    @property
    def makers(self) -> tuple[Stage, ...]:
        """The stages whose weights have a part in its own."""
        return tuple(dict.fromkeys(filter(None, [self.start, *self.teachers])))

    @property
    def needs(self) -> tuple[Stage, ...]:
        return (*self.makers, *filter(None, [self.twin]))


class TeacherEntry(msgspec.Struct):
    """One of `teachers`. `classes` renames the teacher's classes to the run's."""

    checkpoint: str | None = None
    config: str | None = None
    classes: dict[str, str] = {}
    weight: Positive | None = None

    @staticmethod
    def of(entry: str | dict) -> TeacherEntry:
        if isinstance(entry, str):
            return TeacherEntry(config=entry) if entry.endswith(".py") else TeacherEntry(entry)
        return checked(entry, TeacherEntry, "A teacher")


class RunOptions(msgspec.Struct):
    """See `docs/settings.md`."""

    unlabeled: str | list[str] | None = None
    image_dir: str | None = None
    max_pool: Count | None = None
    video_fps: Positive = 1.0
    pool_truth: str | None = None
    holdout: Share | Literal["fold"] | None = None
    group_field: str | None = None
    group_pattern: str | None = None
    num_folds: Count = 1
    num_teachers: Count | None = None
    teachers: Any = ()
    foundation: str | bool = FOUNDATION
    out_of_fold: bool = True
    num_rounds: Annotated[int, msgspec.Meta(ge=0)] = 2
    rotate_folds: bool = False
    round_share: Positive = 1
    round_steps: Count | None = None
    round_epochs: Count | None = None
    round_overrides: dict[str, Any] | None = None
    patience: Count | None = None
    labeled_share: Share | None = 0.35
    adapt_share: bool = True
    labeled_finish: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.25
    oversample_rare: bool = True
    average_rounds: bool = True
    rpg: dict[str, Any] | None = None
    first_rpg: dict[str, Any] | None = None
    baseline: bool = False
    continue_from: str | None = None
    cycle_share: Positive = 0.6
    stages: str | list[str] | None = None
    overwrite: bool = False

    @staticmethod
    def of(train_cfg: dict, defaults: dict[str, Any] | None = None) -> RunOptions:
        """`defaults` are those that a begun run has stored."""
        ours = {k: v for k, v in train_cfg.items() if k not in (*INNER_LOOP_KEYS, "type", "_scope_", "by_epoch")}
        stored = {key: value for key, value in (defaults or {}).items() if key != "rpg"}
        implied: dict[str, Any] = dict(rotate_folds=True) if ours.get("holdout") == "fold" else {}
        if implied or ours.get("rotate_folds") or ours.get("num_teachers"):
            implied["num_folds"] = FOLDS
        if "labeled_share" in ours:
            implied["adapt_share"] = False
        if ours.get("foundation") is True:
            ours["foundation"] = stored.get("foundation") or FOUNDATION
        return checked(stored | implied | ours, RunOptions, "train_cfg")

    @staticmethod
    def defaults() -> dict[str, Any]:
        """Those that shape a run's result, for it to keep."""
        plan = "num_folds foundation out_of_fold num_rounds rotate_folds round_share cycle_share"
        training = "labeled_share adapt_share labeled_finish oversample_rare average_rounds"
        return {name: getattr(RunOptions(), name) for name in [*plan.split(), *training.split()]}

    def __post_init__(self) -> None:
        if self.holdout == "fold" and (self.num_folds < 2 or not self.rotate_folds):
            raise MmsslError("holdout='fold' needs at least two folds, and rotate_folds=True.")
        if (self.num_teachers or 0) > self.num_folds:
            raise MmsslError(f"{self.num_teachers} teachers need as many folds, but num_folds is {self.num_folds}.")
        if self.round_steps and self.round_epochs:
            raise MmsslError("Give either round_steps or round_epochs, and set the other to None.")
        entries = self.teachers if isinstance(self.teachers, list | tuple) else list(filter(None, [self.teachers]))
        if wrong := [entry for entry in entries if not isinstance(entry, str | dict | TeacherEntry)]:
            raise MmsslError(f"train_cfg.teachers takes checkpoints, configs and dictionaries, not {wrong[0]!r}.")
        self.teachers = [entry if isinstance(entry, TeacherEntry) else TeacherEntry.of(entry) for entry in entries]
        self.stages = [self.stages] if isinstance(self.stages, str) else self.stages
        if self.continue_from:  # the earlier model teaches one round, which trains on every labelled image
            self.teachers = [TeacherEntry(os.path.join(os.path.abspath(self.continue_from), "best.pth"))]
            self.num_teachers, self.num_folds, self.num_rounds, self.holdout, self.first_rpg = None, 1, 1, None, None
        if self.continue_from or not self.num_rounds or any(one.config == FOUNDATION for one in self.teachers):
            self.foundation = False

    @property
    def entries(self) -> list[TeacherEntry]:
        """The first round's teachers. The foundation teacher is the last."""
        own = self.teachers or [TeacherEntry()] * (self.num_teachers or self.num_folds)
        config = FOUNDATION if self.foundation_weights else str(self.foundation)
        return [*own, TeacherEntry(config=config)] if self.foundation else own

    @property
    def foundation_weights(self) -> str | None:
        """The setting, where it names weights and not a config."""
        return self.foundation if isinstance(self.foundation, str) and not self.foundation.endswith(".py") else None

    @property
    def can_spare_fold(self) -> bool:
        """Whether all of the first round's votes would come from teachers that can be kept from the same images."""
        outside = any((rpg or {}).get("outside") for rpg in (self.rpg, self.first_rpg))
        trained = not outside and not any(entry.checkpoint for entry in self.entries)
        return self.out_of_fold and self.num_folds == 1 and self.num_rounds > 0 and trained

    def plan(self, own_start: bool = False, start_votes: bool = False, spare_fold: bool = False) -> list[Stage]:
        """All stages of the run, in order.

        With `own_start`, the student does not start from teacher 1. With `spare_fold`, no teacher trains on fold 0.
        """

        def fold(number: int, rotates: bool) -> int | None:
            return (number - 1) % self.num_folds if self.num_folds > 1 and (rotates or self.holdout == "fold") else None

        # Only teachers of one config need folds to differ.
        teachers = [
            Stage("teacher", number, 0 if spare_fold else fold(number, not entry.config))
            for number, entry in enumerate(self.entries, 1)
        ]
        start = [Stage("start", 0, 0 if spare_fold and start_votes else fold(1, False))] * (
            own_start and self.num_rounds > 0
        )
        # Teachers of another kind keep voting, unless only a handful of images would be left to fit their weights on.
        again = [stage for stage, entry in zip(teachers, self.entries) if entry.config and not spare_fold]
        rounds: list[Stage] = []
        twins: list[Stage] = []
        for number in range(1, self.num_rounds + 1):
            first, left_out = [*start, *teachers][0], fold(number, self.rotate_folds)
            voters = [rounds[-1], *again] if rounds else teachers + start * start_votes
            rounds.append(Stage("round", number, left_out, [first, *rounds][-1], tuple(voters)))
            twins.append(Stage("baseline", number, left_out, [first, *twins][-1], twin=rounds[-1]))
        return [*teachers, *start, *rounds, *twins * self.baseline]

    def selects(self, stage: Stage) -> bool:
        return self.stages is None or stage.name in self.stages
