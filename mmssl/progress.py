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
        self.start = self.shown = time.monotonic()

    def advance(self, count: int) -> None:
        self.done += count
        now = time.monotonic()
        if count and (now - self.shown >= 15 or (self.done == self.total and now - self.start >= 2)):
            self.shown = now
            left = timedelta(seconds=round((now - self.start) * (self.total / self.done - 1)))
            say(f"{self.task} [{self.done}/{self.total}]  eta: {left}")
