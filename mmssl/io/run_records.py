"""What `stage.json`, `summary.json` and `run.json` hold. `docs/run-folder.md` describes the keys."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

Kind = Literal["teacher", "start", "round", "baseline"]


class ClassScores(Struct):
    iou: float
    mAP: float
    AP: float
    AP50: float


class Scores(Struct):
    """From 0 to 1. `mAP` takes each class at its own IoU. A class without a true box is absent."""

    mAP: float
    AP: float
    AP50: float
    classes: dict[str, ClassScores]


class OperatingPoint(Struct):
    """A class at its best F1. Unless it is `measured`, it had no right box and takes the confidence of all classes.

    Its true boxes are `right`, `missed` or `taken_for` another class. A `spurious` detection is none of those.
    """

    confidence: float
    measured: bool
    precision: float | None
    recall: float | None
    right: int
    missed: int
    spurious: int
    taken_for: dict[str, int]

    @property
    def truths(self) -> int:
        return self.right + self.missed + sum(self.taken_for.values())


class Gain(Struct):
    """A difference in mAP, with its 95% interval."""

    gain: float
    low: float
    high: float


class ClassStats(Struct):
    image_threshold: float | None
    box_threshold: float | None
    uncertain_threshold: float | None
    images: int
    boxes: int
    uncertain: int
    dropped: int
    estimated_precision: float | None
    no_labels: str | None
    histogram: list[int]
    precision: float | UnsetType | None = UNSET
    recall: float | UnsetType | None = UNSET

    @property
    def judged(self) -> bool:
        """Whether the pool's withheld boxes were at hand."""
        return self.precision is not UNSET


class Screening(Struct):
    estimated_recall: float
    fully_predicted: int


class Skipped(Struct):
    file_name: str
    reason: str


class LabelStats(Struct):
    pool_images: int
    images: int
    views: int
    focus: int | float | None
    passes: int
    screening: Screening | None
    copies: int
    unreadable: int
    unreadable_files: list[Skipped]
    classes: dict[str, ClassStats]
    soft: bool = False


class StageRecord(Struct):
    """A stage has its `fingerprint` from the start, and is `finished` once it has been scored.

    `schedule` and `own_schedule` are the steps, and the steps an epoch, of the stage and of its config. `steps` are
    those that ran. `made_by` is the format whose fingerprint this is.
    """

    fingerprint: dict[str, str]
    made_by: int
    finished: bool = False
    diverged: bool = False
    given: str | None = None
    labeled_images: int | None = None
    schedule: tuple[int, int] | None = None
    own_schedule: tuple[int, int] | None = None
    steps: int | None = None
    labels: LabelStats | None = None
    labeled_share: float | None = None
    weights: str = ""
    scores: Scores | None = None
    averaged: bool = False
    seconds: float = 0
    labeling_seconds: float | None = None
    operating: dict[str, OperatingPoint] | None = None


class StageSummary(Struct):
    name: str
    kind: Kind
    number: int
    steps: int | None
    scored_on: str
    trained_on_scored_images: bool
    given: str | None
    labeled_images: int | None
    scores: Scores
    seconds: float
    labeling_seconds: float | None
    labels: LabelStats | None
    averaged: bool = False
    labeled_share: float | None = None


class Choice(Struct):
    """The stage behind a `best.pth`, with its scores on the hold-out."""

    stage: str
    scores: Scores
    weights: str = ""
    operating: dict[str, OperatingPoint] | None = None


class Reference(Struct):
    stage: str
    is_baseline: bool
    scores: Scores


class TagScores(Struct):
    images: int
    mAP: float
    reference_mAP: float


class Final(Struct):
    """The best stage of the method against its `reference`. One of the two is `best.pth`."""

    stage: str
    images: str
    num_images: int
    num_groups: int
    used_for_selection: bool
    trained_on_scored_images: bool
    scores: Scores
    reference: Reference
    gain: Gain
    tags: dict[str, dict[str, TagScores]]


class DataCounts(Struct):
    labeled: int
    holdout: int | None
    holdout_source: str
    test: int | None


class Cycle(Struct):
    """A run among those that continue each other, with the scores of its `best.pth`."""

    name: str
    labeled: int
    holdout: Scores
    test: Scores | None
    seconds: float


class RunSummary(Struct):
    finished: bool
    classes: list[str]
    ious: dict[str, float]
    data: DataCounts
    planned: list[str]
    stages: list[StageSummary]
    best: Choice | None
    final: Final | None
    notes: list[str]
    baseline_best: Choice | None = None
    cycles: list[Cycle] = []

    def as_cycle(self, name: str) -> Cycle:
        assert self.best is not None
        test = None
        if (final := self.final) and not final.used_for_selection:
            test = final.scores if final.stage == self.best.stage else final.reference.scores
        return Cycle(name, self.data.labeled, self.best.scores, test, sum(stage.seconds for stage in self.stages))

    @property
    def start(self) -> StageSummary | None:
        """The stage from which the rounds start."""
        name = "start" if "start" in self.planned else "teacher_1"
        return next((stage for stage in self.stages if stage.name == name), None)

    @property
    def rounds(self) -> dict[str, LabelStats]:
        """Each finished round's labelling, by the stage's name."""
        return {stage.name: stage.labels for stage in self.stages if stage.labels}


class RunRecord(Struct):
    """`defaults` are the loop's settings that the run takes where its config gives none.

    `pool` has each source of the pool with its image folder. It is None where the run has left no `inputs/`.
    """

    defaults: dict[str, Any]
    load_from: str | None = None
    pool: dict[str, str | None] | None = None
