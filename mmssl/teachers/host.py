"""Keeping the host and the device busy at the same time: copies that do not wait, and threads that work ahead."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from mmengine.device import get_device
from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """This rank's share of the cores. Launchers set OMP_NUM_THREADS to 1, so torch's own count says nothing."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if ranks := os.environ.get("LOCAL_WORLD_SIZE"):
        cores //= int(ranks)
    elif granted := os.environ.get("SLURM_CPUS_PER_TASK"):
        cores = min(cores, int(granted))
    return min(max(cores, 2), 16)


def worked_ahead(job: Callable[[T], R], items: Iterable[T], size: int) -> Iterator[list[tuple[T, R]]]:
    """Chunks of the items with their results. Threads work on the next chunk while the caller has this one."""
    with ThreadPoolExecutor(thread_count()) as threads:
        iterator, last = iter(items), None
        while chunk := list(islice(iterator, size)):
            started = zip(chunk, threads.map(job, chunk))
            if last:
                yield list(last)
            last = started
        if last:
            yield list(last)


def upload(values: Tensor) -> Tensor:
    device = get_device()
    return (
        values.pin_memory().to(device, non_blocking=True) if device == "cuda" and values.is_cpu else values.to(device)
    )


def upload_image(pixels: np.ndarray) -> Tensor:
    """As a channels-last batch of one."""
    return upload(torch.from_numpy(np.require(np.atleast_3d(pixels), requirements=["C", "W"])))[None].permute(
        0, 3, 1, 2
    )


def download(values: Tensor) -> Callable[[], np.ndarray]:
    """Queue the copy. The function returned waits for it, and not for work that is queued later."""
    if not values.is_cuda:
        return values.cpu().numpy
    copy = torch.empty_like(values, device="cpu", pin_memory=True).copy_(values, non_blocking=True)
    done = torch.cuda.Event(blocking=True)
    done.record()

    def wait() -> np.ndarray:
        done.synchronize()
        return copy.numpy()

    return wait
