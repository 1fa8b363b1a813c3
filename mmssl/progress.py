"""Telling the user what is going on: in the run's log, and in a terminal with one display for the whole run."""

from __future__ import annotations

import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from mmengine.logging import MMLogger
from rich import progress as bars
from rich.console import Console
from rich.table import Column

OURS = "for_the_user"  # marks a log record
_timeline: Timeline | None = None


def say(message: str) -> None:
    MMLogger.get_current_instance().info(message.encode(errors="backslashreplace").decode(), extra={OURS: True})


def clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


class Timeline:
    """The time left for jobs that run in order, from their estimated seconds.

    The longer the run has lasted, the more its own speed counts for the jobs that are still to come. The jobs that
    an earlier launch has `begun` say nothing of that speed, since any part of them may be done.
    """

    def __init__(self, estimates: Mapping[str, float], begun: Collection[str], display: bars.Progress | None) -> None:
        self.waiting, self.begun, self.display, self.job = dict(estimates), begun, display, ""
        self.start = self.job_start = self.drawn = time.monotonic()
        self.estimate = self.estimated = self.measured = 0.0
        self.prior = sum(estimates.values()) / 10 + 1
        self.end: float | None = None  # of the job, as its task foresees it
        if display:
            self.bar = display.add_task("", total=1, left=clock(sum(estimates.values())))

    def begin(self, job: str) -> None:
        """The jobs that were to come before it have been done by another launch, or were not needed."""
        now = time.monotonic()
        if self.estimate and self.job not in self.begun:
            self.estimated, self.measured = self.estimated + self.estimate, self.measured + now - self.job_start
        self.estimate = 0
        if job in self.waiting:
            for name in list(self.waiting)[: list(self.waiting).index(job) + 1]:
                self.estimate = self.waiting.pop(name)
        self.job, self.job_start, self.end = job, now, None
        self.draw(job)

    def left(self) -> float:
        now = time.monotonic()
        spent = now - self.job_start
        slowness = (self.measured + self.prior) / (self.estimated + self.prior)
        own = max(self.estimate * slowness, spent) if self.end is None else max(self.end - self.job_start, spent)
        if own and self.job not in self.begun:
            slowness = (self.measured + spent + self.prior) / (
                self.estimated + self.estimate * spent / own + self.prior
            )
        return own - spent + slowness * sum(self.waiting.values())

    def draw(self, text: str) -> None:
        if self.display:
            self.drawn, left = time.monotonic(), self.left()
            done = (self.drawn - self.start) / (self.drawn - self.start + left + 1e-9)
            self.display.update(self.bar, description=text, completed=done, left=clock(left), refresh=True)


@contextmanager
def following(estimates: Mapping[str, float], begun: Collection[str] = (), may_draw: bool = True) -> Iterator[None]:
    """While this lasts, every `Progress` speaks of the whole run. The display has no thread, so loaders may fork."""
    global _timeline
    with ExitStack() as stack:
        display, console = None, Console(file=sys.stdout, soft_wrap=True)
        if may_draw and sys.stdout.isatty() and console.is_interactive:
            columns = (
                bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=3)),
                bars.BarColumn(None, table_column=Column(ratio=1)),
                bars.TextColumn("{task.percentage:.0f}%, {task.fields[left]} left"),
            )
            display = stack.enter_context(
                bars.Progress(*columns, console=console, auto_refresh=False, transient=True, expand=True)
            )
        _timeline = Timeline(estimates, begun, display)
        try:
            yield
        finally:
            _timeline = None


def begin_job(name: str) -> None:
    if _timeline:
        _timeline.begin(name)


class Progress:
    """Logs the count and the time left, at most every 15 seconds. A task that takes moments stays silent.

    Within a run it moves the display, or else logs once a minute. A task that `ends_job` knows when its job will end.
    """

    def __init__(self, task: str, total: int, ends_job: bool = False) -> None:
        self.task, self.total, self.done, self.ends_job = task, total, 0, ends_job
        self.start = self.shown = self.counted = time.monotonic()

    def advance(self, count: int) -> None:
        now, timeline = time.monotonic(), _timeline
        # Results come in bursts, so the pace is that of the bursts before this one.
        if timeline and self.ends_job and self.done >= 10:
            timeline.end = self.counted + self._left(self.counted)
        if timeline and timeline.display:
            if now - timeline.drawn >= 0.2:
                timeline.draw(self._within(timeline, self.done + count))
        elif not self.done:
            self.shown = now
        elif now - self.shown >= (60 if timeline else 15):
            self._show(self.counted)
            self.shown = now
        self.done, self.counted = self.done + count, now
        if count and self.done == self.total and now - self.start >= 2 and not timeline:
            self._show(now)

    def _within(self, timeline: Timeline, done: int) -> str:
        return f"{timeline.job.partition(':')[0]}: {self.task.lower()} {done:,}/{self.total:,}"

    def _left(self, at: float) -> float:
        return (at - self.start) * (self.total / self.done - 1)

    def _show(self, at: float) -> None:
        if _timeline:
            say(f"{self._within(_timeline, self.done)}; {clock(_timeline.left())} left for the run.")
        else:
            say(f"{self.task} [{self.done}/{self.total}]  eta: {clock(self._left(at))}")
