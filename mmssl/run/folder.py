"""The run's folder: each stage's lock, fingerprint and record."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmssl.errors import MmsslError
from mmssl.io.atomic import remove_partial_files
from mmssl.io.versioned import FORMAT_VERSION, read_versioned, write_versioned
from mmssl.plan import Stage
from mmssl.progress import say
from mmssl.ranks import gather, on_first_rank

WEIGHTS_FILE = "weights.pth"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder against other launches, waiting if one has it. A process that dies lets go."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    with ExitStack() as held:
        try:
            held.enter_context(lock.acquire(timeout=5))
        except Timeout:
            say(f"Another launch is working in {folder}; waiting for it.")
            held.enter_context(lock)
        yield


@contextmanager
def locked_by_all_ranks(folder: Path) -> Iterator[None]:
    with ExitStack() as held:

        def take() -> None:
            held.enter_context(locked(folder))
            remove_partial_files(folder)

        on_first_rank(take)
        yield
        gather(None)


class RunFolder:
    """A stage's `stage.json` has its `fingerprint` from the start, and `finished` once it has been scored."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()

    def first_format(self) -> int:
        """The format under which the run began."""
        run = read_versioned(self.path / "run.json")
        return run["first_format"] if run else FORMAT_VERSION

    def of(self, stage: Stage) -> Path:
        return self.path / stage.name

    def record(self, stage: Stage) -> dict[str, Any] | None:
        return read_versioned(self.of(stage) / "stage.json")

    def finished(self, stage: Stage) -> dict[str, Any] | None:
        record = self.record(stage)
        return record if record and record["finished"] else None

    def save(self, stage: Stage, record: dict[str, Any]) -> None:
        write_versioned(self.of(stage) / "stage.json", record)

    def admit(self, stage: Stage, fingerprint: dict[str, str], overwrite: bool) -> dict[str, Any] | None:
        """The stage's record if it was made from the same data and settings. Stale work is cleared only on request."""
        record = self.record(stage)
        if (
            record
            and record["fingerprint"] == fingerprint
            and (not record["finished"] or (self.of(stage) / WEIGHTS_FILE).exists())
        ):
            return record
        if record and any(self.of(stage).glob("*.pth")) and not overwrite:
            old = record["fingerprint"]
            changed = [name for name in {**old, **fingerprint} if old.get(name) != fingerprint.get(name)]
            raise MmsslError(
                f"{self.of(stage)} was made with other data or settings. "
                f"Changed: {', '.join(changed) or 'its weights are gone'}. "
                "Use another --work-dir, or redo what changed with --cfg-options train_cfg.overwrite=True."
            )
        self.forget(stage)
        return None

    def forget(self, stage: Stage) -> None:
        """Stored predictions stay: their folders' names say what they are valid for."""
        for pattern in ("stage.json", "*.pth", "results_*.json"):
            for file in self.of(stage).glob(pattern):
                file.unlink(missing_ok=True)
