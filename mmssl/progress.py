"""Telling the user what is going on, in the run's log."""

import time
from datetime import timedelta

from mmengine.logging import print_log


def say(message: str) -> None:
    print_log(message.encode(errors="backslashreplace").decode(), "current")


class Progress:
    """Logs the count and the time left, at most every 15 seconds. A task that takes moments stays silent."""

    def __init__(self, task: str, total: int) -> None:
        self.task, self.total, self.done = task, total, 0
        self.start = self.shown = self.counted = time.monotonic()

    def advance(self, count: int) -> None:
        now = time.monotonic()
        # Results come in bursts, so the pace is that of the bursts before this one.
        if not self.done:
            self.shown = now
        elif now - self.shown >= 15:
            self._show(self.counted)
            self.shown = now
        self.done, self.counted = self.done + count, now
        if count and self.done == self.total and now - self.start >= 2:
            self._show(now)

    def _show(self, at: float) -> None:
        left = timedelta(seconds=round((at - self.start) * (self.total / self.done - 1)))
        say(f"{self.task} [{self.done}/{self.total}]  eta: {left}")
