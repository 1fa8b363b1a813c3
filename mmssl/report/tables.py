"""The summary's numbers, arranged for the page and cut to a bounded number of rows."""

from __future__ import annotations

from typing import NamedTuple

from mmssl.io.run_records import ClassStats, LabelStats, OperatingPoint, RunSummary

MOST_SCORE_ROWS = 150
MOST_CONFUSION_ROWS = 20
MOST_TAG_FIELDS = 12
MOST_HISTOGRAMS = 1000  # in all rounds but the latest, together
MOST_LATEST_HISTOGRAMS = 150


class Row(NamedTuple):
    """`detail` is a class's IoU, or a tag's number of images."""

    name: str
    detail: float
    score: float
    reference: float | None

    @property
    def change(self) -> float:
        return 0 if self.reference is None else self.score - self.reference


class Comparison(NamedTuple):
    """One stage against another, if there is one, on the same `images`."""

    stage: str
    reference: str | None
    images: str
    classes: list[Row]
    left_out: int
    unscored: list[str]
    tags: dict[str, list[Row]]

    @property
    def reach(self) -> float:
        """The change that fills a bar, the same in all tables."""
        return max([0.01, *(abs(row.change) for rows in (self.classes, *self.tags.values()) for row in rows)])


def comparison(summary: RunSummary) -> Comparison | None:
    """The final comparison. Until there is one, the best stage so far against the best teacher."""
    if final := summary.final:
        stage, scores, images = final.stage, final.scores, final.images
        rival, rival_scores = final.reference.stage, final.reference.scores
    elif summary.best:
        best = {stage.name: stage for stage in summary.stages}[summary.best.stage]
        stage, scores, images = best.name, best.scores, best.scored_on
        teachers = [own for own in summary.stages if own.kind in ("teacher", "start") and own.scored_on == images]
        teacher = max(teachers, key=lambda own: own.scores.mAP, default=best)
        rival, rival_scores = teacher.name, teacher.scores
    else:
        return None

    paired = rival != stage
    rows = [
        Row(name, own.iou, own.mAP, rival_scores.classes[name].mAP if paired else None)
        for name, own in scores.classes.items()
    ]
    rows.sort(key=lambda row: (-abs(row.change), -row.score))
    left_out = max(0, len(rows) - MOST_SCORE_ROWS)
    del rows[MOST_SCORE_ROWS:]
    tags = {
        field: [Row(tag, own.images, own.mAP, own.reference_mAP if paired else None) for tag, own in parts.items()]
        for field, parts in list(final.tags.items() if final else ())[:MOST_TAG_FIELDS]
    }
    unscored = [name for name in summary.classes if name not in scores.classes]
    return Comparison(stage, rival if paired else None, images, rows, left_out, unscored, tags)


class Operating(NamedTuple):
    """Each row of `matrix` has a count for each of `columns`, and then the missed boxes."""

    points: list[tuple[str, OperatingPoint]]
    columns: list[str]
    matrix: list[tuple[str, list[int]]]


def operating(summary: RunSummary) -> Operating | None:
    """The confidences of `best.pth`, commonest class first. In the matrix, the rarest share a row and a column."""
    if not (summary.best and summary.best.operating):
        return None
    points = sorted(summary.best.operating.items(), key=lambda item: -item[1].truths)
    place = {name: min(rank, MOST_CONFUSION_ROWS) for rank, (name, _) in enumerate(points)}
    columns = [name for name, _ in points[:MOST_CONFUSION_ROWS]] + ["All others"] * (len(points) > MOST_CONFUSION_ROWS)
    counts = [[0] * (len(columns) + 1) for _ in range(len(columns) + 1)]
    for name, own in points:
        for given, count in {name: own.right, **own.taken_for}.items():
            counts[place[name]][place[given]] += count
        counts[place[name]][-1] += own.missed
        counts[-1][place[name]] += own.spurious
    return Operating(points[:MOST_SCORE_ROWS], columns, list(zip([*columns, "No object"], counts)))


def histogram_classes(rounds: dict[str, LabelStats]) -> dict[str, dict[str, ClassStats]]:
    """By stage name, the records of the classes that get a histogram: all, or else those with the most labels."""
    shown = {}
    for number, (stage, labels) in enumerate(rounds.items(), 1):
        room = MOST_LATEST_HISTOGRAMS if number == len(rounds) else MOST_HISTOGRAMS // (len(rounds) - 1)
        ranked = sorted(labels.classes.items(), key=lambda item: -item[1].boxes)
        chosen = dict(ranked[: min(room, MOST_LATEST_HISTOGRAMS)])
        shown[stage] = {name: own for name, own in labels.classes.items() if name in chosen}
    return shown


def unreadable_files(rounds: dict[str, LabelStats]) -> dict[str, str]:
    """The reason by file name, each file once."""
    return {file.file_name: file.reason for labels in rounds.values() for file in labels.unreadable_files}
