"""Which stages stand as they are, and which have to be made. Only the first rank asks."""

from __future__ import annotations

from mmssl.errors import MmsslError
from mmssl.io.run_records import StageRecord
from mmssl.io.versioned import FORMAT_VERSION
from mmssl.plan import Stage
from mmssl.run.fingerprint import Fingerprints
from mmssl.run.setup import RunSetup
from mmssl.run.upgrade import in_todays_terms

Records = dict[Stage, StageRecord]
HANDFUL_MARGIN = 0.1  # in mAP, by which a handful of images must prefer another model to the last round


class Ledger:
    def __init__(self, setup: RunSetup) -> None:
        self.setup, self.folder, self.fingerprints = setup, setup.folder, Fingerprints(setup)

    def current(self) -> Records:
        """The finished stages that today's data and settings would give again, in the plan's order."""
        records: Records = {}
        for stage in self.setup.plan:
            if (record := self.folder.finished(stage)) and not self._changes(stage, record, records):
                records[stage] = record
        return records

    def best(self, records: Records, *kinds: str) -> Stage | None:
        """Among the student's weights of these kinds, and those that it started from. The first of equals wins."""
        stages = [s for s in records if s.kind in ("teacher", "start", *kinds) and self.setup.is_student(s)]
        top = max(stages, key=lambda stage: mean_ap(records[stage]), default=None)
        if not (top and self.setup.data.handful):
            return top
        near = [stage for stage in stages if mean_ap(records[stage]) >= mean_ap(records[top]) - HANDFUL_MARGIN]
        return max(near, key=lambda stage: (stage.kind == "round", stage.number if stage.start else 0))

    def stopped_before(self, stage: Stage, records: Records) -> bool:
        """Whether `patience` rounds in a row before this one, or its twin, failed to improve on the hold-out."""
        patience, first = self.setup.options.patience, self.best(records)
        if not stage.start or patience is None:
            return False
        best, waited = mean_ap(records[first]) if first else 0, 0
        for earlier, record in records.items():
            if earlier.kind == "round" and earlier.number < stage.number and waited < patience:
                best, waited = (mean_ap(record), 0) if mean_ap(record) > best else (best, waited + 1)
        return waited >= patience

    def pending(self) -> list[Stage]:
        """The selected stages that have to be made. Raises, before any work, if one of them cannot be."""
        records, setup = self.current(), self.setup
        stages = [s for s in setup.selected if not self._stands(s, records) and not self.stopped_before(s, records)]
        for stage in stages:
            for need in stage.needs:
                if need not in records and need not in stages:
                    self._refuse_loss(need, records, overwrite=False)
                    raise MmsslError(
                        f"{stage.name} needs {need.name}, which is not finished. Add it to train_cfg.stages."
                    )
            self._refuse_loss(stage, records, setup.options.overwrite)
            self.folder.claim_stage(stage)
        return stages

    def admit(self, stage: Stage) -> StageRecord | None:
        """The record to go on with, or None if the stage is not to run. Stale work is cleared only on request."""
        records = self.current()
        if self.stopped_before(stage, records):
            return None
        if self._stands(stage, records):
            return records[stage]
        record = self.folder.record(stage)
        if record is None or record.finished or self._changes(stage, record, records):
            self._refuse_loss(stage, records, self.setup.options.overwrite)
            self.folder.forget(stage)
            record = StageRecord(self.fingerprints.of(stage, records), FORMAT_VERSION)
            self.folder.save(stage, record)
        return record

    def _changes(self, stage: Stage, record: StageRecord, records: Records) -> list[str]:
        now = self.fingerprints.of(stage, records)
        then = in_todays_terms(record.fingerprint, now, self.setup, stage)
        unjudged = () if self.setup.pool else ("pool", "the pool's content")
        return [name for name in now | then if now.get(name) != then.get(name) and name not in unjudged]

    def _stands(self, stage: Stage, records: Records) -> bool:
        """Weights that have been deleted are missed only if a stage has yet to use them, or they are the best."""
        if stage not in records or self.setup.spec(stage).cfg is None:
            return stage in records
        waiting = (s for s in self.setup.selected if s not in records and not self.stopped_before(s, records))
        needed = any(stage in other.makers for other in waiting) or stage == self.best(records, "round", "baseline")
        return not needed or self.folder.find_weights(stage) is not None

    def _refuse_loss(self, stage: Stage, records: Records, overwrite: bool) -> None:
        if overwrite or not self.folder.has_work(stage):
            return
        if (record := self.folder.record(stage)) is None:
            self.folder.claim_stage(stage)
            changes = ["its record is gone"]
        elif stage in records:
            changes = ["its weights are gone"] * any(stage in other.makers for other in records)
        else:
            changes = self._changes(stage, record, records)
        if changes:
            raise MmsslError(
                f"{self.folder.of(stage)} was made with other data or settings. Changed: {', '.join(changes)}. "
                "Use another --work-dir, or redo what changed with --cfg-options train_cfg.overwrite=True."
            )


def mean_ap(record: StageRecord) -> float:
    assert record.scores is not None
    return record.scores.mAP
