"""Holding a folder against other launches."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from mmssl.io.atomic import remove_partial_files
from mmssl.progress import say
from mmssl.ranks import gather, on_first_rank

LEASE_SECONDS = 120.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait if another launch has the folder. A process that dies lets go.

    Where the file system has no `flock`, as on Lustre, the holder keeps renewing a lease, which a dead host's is not.
    """

    def hold(lock: BaseFileLock) -> None:
        try:
            held.enter_context(lock.acquire(timeout=5))
        except Timeout:
            say(f"Another launch is working in {folder}; waiting for it.")
            held.enter_context(lock)

    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            hold(FileLock(folder / ".lock", fallback_to_soft=False))
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            hold(SoftFileLease(folder / ".lease", lease_duration=LEASE_SECONDS))
        yield


@contextmanager
def locked_by_all_ranks(folder: Path, run: Path | None = None) -> Iterator[None]:
    """Hold `folder`, and clear away what killed writers left there.

    Whoever holds the folder of the `run` may write into its finished stages, so the clearing waits for that too.
    """
    with ExitStack() as held:

        def take() -> None:
            held.enter_context(locked(folder))
            with locked(run) if run else nullcontext():
                remove_partial_files(folder)

        on_first_rank(take)
        yield
        gather(None)
