"""The page's charts, as SVG. They hold numbers and fixed words only; users' text is set in HTML beside them."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmssl.io.run_records import Gain, RunSummary

BLUE, GREY, INK, RULE = "#1f5fbf", "#7b8594", "#1b2430", "#e3e7ec"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mmssl",
    "font.size": 11.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": RULE,
    "ytick.left": False,
}
_MOST_ROUND_TICKS = 4


def stage_chart(summary: RunSummary) -> bytes:
    """Each finished stage's mAP. The rounds and the baseline both start from the same weights."""
    scores: dict[str, dict[int, float]] = {"teacher": {}, "start": {}, "round": {}, "baseline": {}}
    for stage in summary.stages:
        scores[stage.kind][stage.number] = 100 * stage.scores.mAP
    teachers, last = scores["teacher"] | scores["start"], max([0, *scores["round"], *scores["baseline"]])
    start = {0: 100 * summary.start.scores.mAP} if summary.start else {}

    with _axes(height=3.1) as axes:
        for kind, label, look in (
            ("round", "with pseudo-labels", dict(color=BLUE, marker="o", linewidth=2.2, zorder=3)),
            ("baseline", "equal-steps baseline", dict(color=GREY, marker="s", linestyle="--")),
        ):
            if scores[kind]:
                curve = start | scores[kind]
                axes.plot(list(curve), list(curve.values()), label=label, markersize=5, **look)
        axes.plot([0] * len(teachers), list(teachers.values()), "o", color=INK, markersize=5, zorder=4)
        for stage in summary.stages:
            if summary.best and stage.name == summary.best.stage:
                place = (0 if stage.kind == "teacher" else stage.number, 100 * stage.scores.mAP)
                axes.plot(*place, "o", markersize=13, markerfacecolor="none", color=INK, zorder=5)
                axes.annotate("best.pth", place, (0, 10), textcoords="offset points", ha="center", fontsize=10)

        stride = max(1, -(-last // _MOST_ROUND_TICKS))
        ticks = range(stride, last + 1, stride)
        axes.set_xticks([0, *ticks], ["teachers", *(f"round {n}" if n == stride or last < 4 else n for n in ticks)])
        axes.set_xlim(-0.12 * max(last, 1), 1.12 * max(last, 1))
        low, high = axes.dataLim.intervaly
        margin = max(0.2 * (high - low), 0.5)  # so that a tenth of a point does not fill the chart
        axes.set_ylim(max(low - margin, -margin / 10), high + margin)
        axes.set_ylabel("mAP")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.grid(axis="y")
        if last:
            axes.figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=11, columnspacing=1)
        return _svg(axes)


def gain_chart(gain: Gain) -> bytes:
    """The difference in mAP with its interval, against zero."""
    low, middle, high = 100 * gain.low, 100 * gain.gain, 100 * gain.high
    with _axes(height=1.2) as axes:
        axes.axvline(0, color=INK, linewidth=1)
        axes.plot([low, high], [0, 0], "|-", color=BLUE, linewidth=2.2, markersize=12, markeredgewidth=2)
        axes.plot(middle, 0, "o", color=BLUE, markersize=9)
        reach = max(1.2 * max(abs(low), abs(middle), abs(high)), 0.5)
        axes.set(xlim=(-reach, reach), yticks=[], xlabel="difference in mAP points")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        return _svg(axes)


@contextmanager
def _axes(height: float) -> Iterator[Axes]:
    """Narrow enough to be read on a phone, and untouched by the user's own Matplotlib settings."""
    with style.context(["default", _STYLE]):
        yield Figure(figsize=(4.8, height), layout="constrained").subplots()


def _svg(axes: Axes) -> bytes:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return file.getvalue()
