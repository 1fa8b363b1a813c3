"""Scores and other rows as text."""

from typing import Any

from prettytable import PrettyTable

from mmssl.io.run_records import ClassScores, Scores


def text_table(header: list[str], rows: list[list[Any]]) -> str:
    table = PrettyTable([str(number) for number in range(len(header))], header=False, border=False, align="r")
    table.add_rows([header, *rows])
    table.align["0"] = "l"
    return "\n".join(line[1:].rstrip() for line in table.get_string().splitlines())


def score_table(scores: Scores) -> str:
    """In points, from 0 to 100."""

    def row(name: str, iou: str, own: Scores | ClassScores) -> list[str]:
        return [name, iou, *(f"{100 * value:.2f}" for value in (own.mAP, own.AP, own.AP50))]

    rows = [row(name, f"{own.iou:.2f}", own) for name, own in scores.classes.items()]
    return text_table(["class", "IoU", "mAP", "AP", "AP50"], [*rows, row("mean", "", scores)])
