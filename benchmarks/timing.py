"""Timing our code beside a peer's."""

import resource
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One comparison. `agreement` says how closely the two results were found to agree."""

    job: str
    peer: str
    ours_s: float
    peer_s: float
    agreement: str

    @property
    def ratio(self) -> float:
        return self.peer_s / self.ours_s


class Timing(NamedTuple):
    seconds: float
    result: Any


def cpu_time() -> float:
    """CPU seconds of this process and its finished children, which other load on the machine hardly changes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def side_by_side(
    ours: Callable[[], Any], peer: Callable[[], Any], rounds: int = 3, clock: Callable[[], float] = cpu_time
) -> tuple[Timing, Timing]:
    """Call the two in turn `rounds` times, and give each one's best time with its result.

    Pass `time.perf_counter` as the clock for jobs that use several cores or a GPU.
    """

    def timed(job: Callable[[], Any]) -> Timing:
        start = clock()
        result = job()
        return Timing(clock() - start, result)

    pairs = [(timed(ours), timed(peer)) for _ in range(rounds)]
    best_ours, best_peer = (min(side, key=lambda timing: timing.seconds) for side in zip(*pairs))
    return best_ours, best_peer


def agree_within(difference: float, tolerance: float, what: str) -> str:
    """A row's `agreement`, or an error if the results differ by more than `tolerance`."""
    if not difference <= tolerance:
        raise AssertionError(f"{what} differ from the peer's by {difference:.3g}, more than {tolerance:g}")
    return f"{what} within {tolerance:g}"


def table(rows: Iterable[Row]) -> str:
    """The rows as a Markdown table."""
    lines = ["| Job | Peer | Ours | Peer's | Ratio | Agreement |", "|---|---|---:|---:|---:|---|"]
    for row in rows:
        times = f"{_duration(row.ours_s)} | {_duration(row.peer_s)}"
        lines.append(f"| {row.job} | {row.peer} | {times} | {row.ratio:.1f}x | {row.agreement} |")
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
