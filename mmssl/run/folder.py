"""The run's folder: its records and weights, and which of its files are ours to replace."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mmssl.checkpoints.reading import is_readable, read_checkpoint
from mmssl.io.atomic import atomic_write
from mmssl.io.digest import file_digest
from mmssl.io.owned_folder import claim_folder
from mmssl.io.ownership import claim_output, foreign_file, refuse_inputs
from mmssl.io.run_records import RunRecord, RunSummary, StageRecord
from mmssl.io.versioned import FORMAT_VERSION, Damaged, read_versioned, write_versioned
from mmssl.models.loading import stored_model
from mmssl.plan import Stage
from mmssl.report.page import claim_report
from mmssl.training.stage_config import CHOSEN_FILE, RESUME_FILE

WEIGHTS_FILE, SEEN_FILE, LABELS_FILE, REVIEW_FILE = "weights.pth", "seen.npz", "pseudo_labels.json", "review_queue.json"
REVIEW_FOLDER = "review"
_RECORD, _COPY = "stage.json", ".stage.json"
_RESULTS = [f"results_{role}_{'[0-9a-f]' * 8}.json" for role in ("holdout", "test")]
_INPUTS = [f"inputs/{name}.json" for name in ("labeled", "holdout", "test", "pseudo", "review")]
_REMEDY = "Move it away, or use another --work-dir."


def read_record(folder: Path) -> StageRecord | None:
    """A stage's record. Its hidden copy stands in for a lost one, and holds what has been added to an old one."""
    found: list[StageRecord] = []
    for name in (_RECORD, _COPY):
        with suppress(Damaged):
            found += filter(None, [read_versioned(folder / name, StageRecord)])
    if len(found) == 2 and found[0].made_by < FORMAT_VERSION and found[0].weights == found[1].weights:
        return found[1]
    return found[0] if found else None


def copy_file(source: Path, target: Path) -> None:
    with open(source, "rb") as file, atomic_write(target) as out:
        shutil.copyfileobj(file, out)


def _is_damaged(checkpoint: Path) -> bool:
    """Cut off, where a file that is no checkpoint at all would be someone else's."""
    with open(checkpoint, "rb") as file:
        return b"PK\x03\x04".startswith(file.read(4)) and not is_readable(checkpoint)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self.best_files = self.path / "best.pth", self.path / "baseline" / "best.pth"
        self.config_file = self.path / "inputs" / "config.py"
        self.set_files = [self.path / "inputs" / f"{name}.json" for name in ("labeled", "holdout", "test")]

    def of(self, stage: Stage) -> Path:
        return self.path / stage.name

    def run_record(self) -> RunRecord | None:
        with suppress(Damaged):
            return read_versioned(self.path / "run.json", RunRecord)
        return None

    def summary(self) -> RunSummary | None:
        with suppress(Damaged):
            return read_versioned(self.path / "summary.json", RunSummary)
        return None

    def record(self, stage: Stage) -> StageRecord | None:
        return read_record(self.of(stage))

    def finished(self, stage: Stage) -> StageRecord | None:
        record = self.record(stage)
        return record if record and record.finished else None

    def save(self, stage: Stage, record: StageRecord, copy_only: bool = False) -> None:
        for name in (_RECORD, _COPY)[copy_only:]:
            write_versioned(self.of(stage) / name, record)

    def finish(self, stage: Stage, record: StageRecord) -> None:
        record.finished = True
        self.save(stage, record)
        for name in (RESUME_FILE, CHOSEN_FILE):
            (self.of(stage) / name).unlink(missing_ok=True)

    def stage_weights(self) -> dict[str, Path]:
        """By digest, where each finished stage's weights belong, also if the plan no longer has that stage."""
        folders = {file.parent for depth in ("*", "baseline/*") for file in self.path.glob(f"{depth}/*{_RECORD}")}
        records = {folder: read_record(folder) for folder in folders}
        return {
            record.weights: folder / WEIGHTS_FILE for folder, record in records.items() if record and record.weights
        }

    def find_weights(self, stage: Stage) -> Path | None:
        """A finished stage's weights: its own file or, where that has been deleted to save room, a `best.pth`."""
        record, files = self.finished(stage), (self.of(stage) / WEIGHTS_FILE, *self.best_files)
        return next((file for file in files if record and file.exists() and file_digest(file) == record.weights), None)

    def claim(self, stages: Iterable[Stage], inputs: list[str]) -> None:
        """Raise if the run would have to replace one of its inputs, or a file that is not ours."""
        own = [self.path / name for name in ("run.json", "split.json", "summary.json", "report.html")]
        own += [file for stage in stages for file in self._files(stage, *_INPUTS)]
        refuse_inputs([*self.best_files, *own], inputs, _REMEDY)
        claim_report(self.path)
        for file in (self.config_file, *self.set_files):
            claim_output(file, inputs, _REMEDY)
        for file in self.best_files:
            self.claim_best(file)

    def claim_best(self, file: Path) -> None:
        summary, known = self.summary(), set(self.stage_weights())
        known |= {choice.weights for choice in (summary.best, summary.baseline_best) if choice} if summary else set()
        if file.exists() and file_digest(file) not in known and not (known and _is_damaged(file)):
            raise foreign_file(file, _REMEDY)

    def claim_stage(self, stage: Stage) -> None:
        """The same for a stage that is about to be made, or made again."""
        folder, record = self.of(stage), self.record(stage)
        if record is None or record.made_by == FORMAT_VERSION:  # earlier formats sealed nothing
            for name in (LABELS_FILE, REVIEW_FILE, *_INPUTS * (record is None)):
                claim_output(folder / name, remedy=_REMEDY)
        claim_folder(folder / REVIEW_FOLDER, remedy=_REMEDY)
        for file in filter(Path.exists, (folder / name for name in (WEIGHTS_FILE, RESUME_FILE, CHOSEN_FILE))):
            if record is None:
                ours = (
                    file.name == WEIGHTS_FILE and is_readable(file) and stored_model(read_checkpoint(file)) is not None
                )
            else:
                ours = file.name != WEIGHTS_FILE or record.weights in ("", file_digest(file)) or _is_damaged(file)
            if not ours:
                raise foreign_file(file, _REMEDY)

    def has_begun_training(self, stage: Stage) -> bool:
        """Whether a round has its labels and a checkpoint. It then keeps the labels that it began with."""
        record = self.record(stage)
        return bool(record and record.labels) and all((self.of(stage) / n).exists() for n in (LABELS_FILE, RESUME_FILE))

    def has_work(self, stage: Stage) -> bool:
        """Whether redoing the stage would lose anything. A diverged training is worth nothing."""
        record = self.record(stage)
        trained = any((self.of(stage) / name).exists() for name in (WEIGHTS_FILE, RESUME_FILE))
        return trained if record is None else record.finished or (trained and not record.diverged)

    def _files(self, stage: Stage, *others: str) -> list[Path]:
        names = (WEIGHTS_FILE, RESUME_FILE, CHOSEN_FILE, SEEN_FILE, LABELS_FILE, REVIEW_FILE, *_RESULTS, *others)
        return [file for pattern in (*names, _COPY, _RECORD) for file in self.of(stage).glob(pattern)]

    def forget(self, stage: Stage) -> None:
        """Stored predictions stay: their names say what they are valid for."""
        self.claim_stage(stage)
        for file in self._files(stage, *_INPUTS):
            file.unlink(missing_ok=True)
