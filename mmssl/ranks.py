"""Agreement between ranks outside training, where one may keep the others waiting for days."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from mmengine.dist import get_rank, get_world_size
from torch import distributed

from mmssl.errors import MmsslError

T = TypeVar("T")
_failure_file: Path | None = None


@cache
def _patient_group(world: Any) -> Any:
    """Unlike the training group, it does not time out. It still fails at once when a rank dies."""
    try:
        return distributed.new_group(backend="gloo", timeout=timedelta(days=20))
    except RuntimeError as error:
        raise MmsslError(
            f"The ranks cannot reach each other through gloo: {error}. Name their network interface with "
            "GLOO_SOCKET_IFNAME, as NCCL_SOCKET_IFNAME does for NCCL."
        ) from error


def gather(value: T) -> list[T]:
    """Every rank's value, once all have one."""
    values = [value] * get_world_size()
    if len(values) > 1:
        distributed.all_gather_object(values, value, _patient_group(distributed.group.WORLD))
    return values


def on_first_rank(job: Callable[[], T]) -> T:
    """Run a job once, and give its result to every rank."""
    if get_world_size() == 1:
        return job()
    group = _patient_group(distributed.group.WORLD)
    result: list[Any] = [job() if get_rank() == 0 else None]
    distributed.broadcast_object_list(result, 0, group)
    return result[0]


def stop_if_another_failed() -> None:
    if _failure_file and _failure_file.exists():
        raise MmsslError(_failure_file.read_text(encoding="utf-8"))


@contextmanager
def failing_together(folder: Path) -> Iterator[None]:
    """End every rank with the first one's error. On their own, other nodes would see only a lost connection."""
    global _failure_file
    if get_world_size() == 1:
        yield
        return
    _failure_file = folder / f".failure_{on_first_rank(lambda: uuid.uuid4().hex[:8])}"
    try:
        yield
    except Exception as error:
        stop_if_another_failed()
        with suppress(OSError):
            mine = _failure_file.with_suffix(f".{get_rank()}")
            mine.write_text(f"Rank {get_rank()} failed: {type(error).__name__}: {error}", encoding="utf-8")
            os.replace(mine, _failure_file)
            time.sleep(0.2)  # a shared file system may show the file a little later than the lost connection
        raise
    finally:
        _failure_file = None
