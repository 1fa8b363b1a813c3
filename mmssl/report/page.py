"""`report.html`: one file that needs neither a network nor scripts, and stays under 6 MB for any run."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmssl import __version__
from mmssl.errors import MmsslError
from mmssl.io.atomic import atomic_write
from mmssl.io.versioned import read_versioned
from mmssl.report import tables
from mmssl.report.charts import gain_chart, stage_chart
from mmssl.report.filters import FILTERS
from mmssl.report.gallery import review_gallery, round_galleries
from mmssl.report.text import verdict

REPORT_FILE = "report.html"


def write_report(work_dir: str | Path, *, fresh: bool = False) -> None:
    """Write the page of a run, finished or not. With `fresh`, no picture is taken over from an earlier page."""
    folder = Path(work_dir)
    summary = read_versioned(folder / "summary.json") if folder.is_dir() else None
    if summary is None:
        raise MmsslError(f"{folder} has no summary.json. Give the work folder of a self-training run.")
    final = summary["final"]
    rounds = [stage for stage in summary["stages"] if stage["labels"]]
    planned_rounds = sum(name.startswith("round_") for name in summary["planned"])
    compared = final and final["stage"] != final["reference"]["stage"]
    page = (
        _templates()
        .get_template("page.html")
        .render(
            summary,
            title=folder.resolve().name,
            version=__version__,
            verdict=verdict(summary),
            rounds=rounds,
            planned_rounds=planned_rounds,
            stage_chart=stage_chart(summary) if summary["stages"] else None,
            gain_chart=gain_chart(final["gain"]) if compared else None,
            comparison=tables.comparison(summary),
            histograms=tables.histogram_classes(rounds),
            galleries=round_galleries(folder, rounds, planned_rounds, fresh),
            review=review_gallery(folder, rounds[-1], fresh) if rounds else None,
            unreadable=tables.unreadable_files(rounds),
        )
    )
    with atomic_write(folder / REPORT_FILE) as file:
        file.write(page.encode(errors="replace"))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("mmssl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(FILTERS)
    return environment
