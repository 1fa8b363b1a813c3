"""Scores as text."""

from typing import Any

_COLUMNS = ("mAP", "AP", "AP50")


def score_table(scores: dict[str, Any]) -> str:
    """The result of `score` as a table in points, from 0 to 100."""
    rows = [(name, f"{own['iou']:.2f}", own) for name, own in scores["classes"].items()] + [("mean", "", scores)]
    width = max(len("class"), *(len(name) for name, _, _ in rows))
    lines = [f"{'class':<{width}}{'IoU':>6}" + "".join(f"{column:>8}" for column in _COLUMNS)]
    for name, iou, own in rows:
        lines.append(f"{name:<{width}}{iou:>6}" + "".join(f"{100 * own[column]:>8.2f}" for column in _COLUMNS))
    return "\n".join(lines)
