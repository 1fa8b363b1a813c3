"""`report.html`: one file that needs neither a network nor scripts, and stays under 6 MB for any run."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from mmssl import __version__
from mmssl.errors import MmsslError
from mmssl.io.atomic import atomic_write
from mmssl.io.ownership import foreign_file
from mmssl.io.run_records import RunSummary
from mmssl.io.versioned import read_versioned
from mmssl.report import tables
from mmssl.report.charts import gain_chart, stage_chart
from mmssl.report.filters import FILTERS
from mmssl.report.gallery import review_gallery, round_galleries
from mmssl.report.text import verdict

REPORT_FILE = "report.html"
_TITLE = " · mmssl report</title>".encode()


def claim_report(folder: Path) -> None:
    """Raise if the folder has another program's page of this name."""
    if (file := folder / REPORT_FILE).exists() and (text := file.read_bytes()) and _TITLE not in text[:2000]:
        raise foreign_file(file, "Move it away, or use another --work-dir.")


def write_report(work_dir: str | Path, *, fresh: bool = False) -> list[str]:
    """Write the page of a run, finished or not, and return why pictures are missing from it.

    With `fresh`, pictures are drawn again wherever their images can still be read.
    """
    folder = Path(work_dir)
    summary = read_versioned(folder / "summary.json", RunSummary) if folder.is_dir() else None
    if summary is None:
        raise MmsslError(f"{folder} has no summary.json. Give the work folder of a self-training run.")
    claim_report(folder)
    final, rounds = summary.final, summary.rounds
    planned_rounds = sum(name.startswith("round_") for name in summary.planned)
    galleries = round_galleries(folder, rounds, planned_rounds, fresh)
    review = review_gallery(folder, list(rounds)[-1], fresh) if rounds else None
    page = (
        _templates()
        .get_template("page.html")
        .render(
            msgspec.structs.asdict(summary),
            title=folder.resolve().name,
            version=__version__,
            verdict=verdict(summary),
            ours="best.pth" if not final or (summary.best and summary.best.stage == final.stage) else "Self-training",
            rounds=[stage for stage in summary.stages if stage.labels],
            planned_rounds=planned_rounds,
            stage_chart=stage_chart(summary) if summary.stages else None,
            gain_chart=gain_chart(final.gain) if final and final.stage != final.reference.stage else None,
            comparison=tables.comparison(summary),
            operating=tables.operating(summary),
            histograms=tables.histogram_classes(rounds),
            galleries=galleries,
            review=review,
            unreadable=tables.unreadable_files(rounds),
        )
    )
    with atomic_write(folder / REPORT_FILE) as file:
        file.write(page.encode(errors="replace"))
    return [fault for gallery in filter(None, [*galleries.values(), review]) for fault in gallery.faults]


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
