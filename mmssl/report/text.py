"""A run's summary in sentences and tables."""

from __future__ import annotations

from datetime import timedelta

from mmssl.evaluation.table import text_table
from mmssl.io.run_records import Cycle, LabelStats, RunSummary


def points(score: float) -> str:
    return f"{100 * score:.1f}"


def signed(change: float) -> str:
    text = points(abs(change))
    return ("" if float(text) == 0 else "+" if change > 0 else "-") + text


def verdict(summary: RunSummary) -> str:
    """Did it help? The sentence claims no more than the interval allows."""
    final, best = summary.final, summary.best
    if not summary.finished:
        return f"The run is not finished: {len(summary.stages)} of {len(summary.planned)} stages are done."
    if final is None or best is None:
        return "No stage has the config's own detector, so there is no best.pth."
    images = f"the {final.images} ({final.num_images:,} images"
    images += ", which also chose the model" * final.used_for_selection
    images += ", some of which training has seen" * final.trained_on_scored_images + ")"
    reference, gain = final.reference, final.gain
    head = (
        f"best.pth ({final.stage})"
        if best.stage == final.stage
        else f"The best model without the baseline ({final.stage})"
    )
    head += f" scores {points(final.scores.mAP)} mAP on {images}"
    if final.stage == reference.stage:
        return f"{head}; no round improved on it." if "round_1" in summary.planned else f"{head}."
    rival = "its supervised start" if reference.stage == "start" else "the best teacher"
    rival = "the earlier model" if summary.cycles and reference.stage == "teacher_1" else rival
    rival = "the equal-steps baseline" if reference.is_baseline else rival
    sentence = (
        f"{head}: {signed(gain.gain)} points against {rival}'s {points(reference.scores.mAP)} "
        f"(95% interval {signed(gain.low)} to {signed(gain.high)})"
    )
    sentence += ", which could be chance." if gain.low <= 0 <= gain.high else "."
    if best.stage != final.stage:
        sentence += f" The baseline was better on the hold-out, so best.pth is {best.stage}."
    if not reference.is_baseline:
        sentence += " Part of any gain may come from longer training; baseline=True measures that part."
    return sentence


def labelling_notes(labels: LabelStats) -> list[str]:
    boxes = sum(own.boxes for own in labels.classes.values())
    notes = [f"Kept {labels.images:,} of {labels.pool_images:,} pool images, with {boxes:,} boxes."]
    if labels.soft:
        uncertain = sum(own.uncertain for own in labels.classes.values())
        notes.append(f"With {uncertain:,} uncertain ones they are soft labels: the likelier, the more often shown.")
    if labels.focus:
        notes.append(f"Each box was judged mostly by the views in which it is about {labels.focus} pixels across.")
    if screening := labels.screening:
        share = labels.passes / (labels.pool_images * labels.views)
        notes.append(
            f"Screening ran {share:.0%} of the passes, at an estimated recall of {screening.estimated_recall:.0%}."
        )
    if labels.copies:
        notes.append(f"Left out {labels.copies:,} copies of labelled, hold-out or test images.")
    if labels.unreadable:
        notes.append(f"Skipped {labels.unreadable:,} unreadable images:")
        notes += [f"  {file.reason}" for file in labels.unreadable_files[:10]]
    return notes + [
        f"Class {name!r} gets no labels: {own.no_labels}." for name, own in labels.classes.items() if own.no_labels
    ]


def label_table(rounds: dict[str, LabelStats]) -> str:
    """Per class and labelling: labels, and uncertain boxes in brackets."""
    classes = next(iter(rounds.values())).classes
    rows = [
        [name, *(f"{labels.classes[name].boxes:,} ({labels.classes[name].uncertain:,})" for labels in rounds.values())]
        for name in classes
    ]
    return text_table(["labels (uncertain)", *rounds], rows)


def cycle_table(cycles: list[Cycle]) -> str:
    rows = [
        [
            f"{number} ({cycle.name})",
            cycle.labeled,
            *(points(scores.mAP) if scores else "-" for scores in (cycle.holdout, cycle.test)),
            timedelta(seconds=round(cycle.seconds)),
        ]
        for number, cycle in enumerate(cycles, 1)
    ]
    return text_table(["cycle", "labelled", "hold-out mAP", "test mAP", "time"], rows)


def closing_table(summary: RunSummary) -> str:
    stages = summary.stages
    rows = [
        [
            stage.name,
            *(count or "-" for count in (stage.labeled_images, stage.labels and stage.labels.images, stage.steps)),
            *(points(getattr(stage.scores, key)) for key in ("mAP", "AP", "AP50")),
            stage.scored_on + " (seen in training)" * stage.trained_on_scored_images,
            timedelta(seconds=round(stage.seconds)),
        ]
        for stage in stages
    ]
    parts = [text_table(["stage", "labelled", "pseudo", "steps", "mAP", "AP", "AP50", "scored on", "time"], rows)]
    if summary.rounds:
        parts.append(label_table(summary.rounds))
    if summary.cycles:
        parts.append(cycle_table(summary.cycles))
    return "\n" + "\n\n".join([*parts, "\n".join([*summary.notes, verdict(summary)])])
