"""What a run has achieved so far: `summary.json`, `best.pth` and the report."""

from __future__ import annotations

from mmssl.io.digest import file_digest
from mmssl.io.run_records import Choice, DataCounts, Final, RunSummary, StageRecord, StageSummary
from mmssl.io.versioned import write_versioned
from mmssl.plan import Stage
from mmssl.ranks import on_first_rank
from mmssl.report.page import write_report
from mmssl.run.exposure import Exposure
from mmssl.run.final import compare
from mmssl.run.folder import copy_file
from mmssl.run.ledger import Ledger, Records, mean_ap
from mmssl.run.locks import locked
from mmssl.run.setup import RunSetup


class SummaryWriter:
    """Everything here is rebuilt from the stages' own records, so launches that share a folder agree on it."""

    def __init__(self, setup: RunSetup, ledger: Ledger) -> None:
        self.setup, self.ledger, self.folder, self.exposure = setup, ledger, setup.folder, Exposure(setup)

    def conclude(self) -> RunSummary:
        ledger, records = self.ledger, on_first_rank(self.ledger.current)
        best, rival = ledger.best(records, "round"), ledger.best(records, "baseline")
        final = compare(self.setup, self.exposure, best, rival) if best and rival and self._is_whole(records) else None
        return on_first_rank(lambda: self.publish(final))

    def _planned(self, records: Records) -> list[Stage]:
        return [stage for stage in self.setup.plan if not self.ledger.stopped_before(stage, records)]

    def _is_whole(self, records: Records) -> bool:
        return all(stage in records for stage in self._planned(records))

    def publish(self, final: Final | None = None) -> RunSummary:
        with locked(self.folder.path):
            data, ledger, records = self.setup.data, self.ledger, self.ledger.current()
            best = ledger.best(records, "round", "baseline")
            rival = ledger.best(records, "baseline") if any(stage.twin for stage in records) else None
            sizes = [len(part.images) if part else None for part in (data.holdout, data.test)]
            summary = RunSummary(
                finished=final is not None or (best is None and self._is_whole(records)),
                classes=list(data.labeled.classes),
                ious=data.ious,
                data=DataCounts(len(data.labeled.images), sizes[0], data.holdout_source, sizes[1]),
                planned=[stage.name for stage in self._planned(records)],
                stages=[self._describe(stage, record) for stage, record in records.items()],
                best=self._keep(best, records, 0),
                baseline_best=self._keep(rival, records, 1),
                final=final,
                notes=data.notes + self._notes(records, best),
            )
            if earlier := self.setup.earlier:
                summary.cycles = earlier.cycles + ([summary.as_cycle(self.folder.path.name)] if final else [])
            write_versioned(self.folder.path / "summary.json", summary)
            write_report(self.folder.path)
        return summary

    def _describe(self, stage: Stage, record: StageRecord) -> StageSummary:
        assert record.scores is not None
        shared = "steps given labeled_images labeled_share averaged seconds labeling_seconds labels"
        return StageSummary(
            name=stage.name,
            kind=stage.kind,
            number=stage.number,
            scored_on="hold-out" if self.setup.data.holdout else f"fold {(stage.left_out or 0) + 1}",
            trained_on_scored_images=self.exposure.has_seen(stage, self.setup.data.scoring_images(stage)),
            scores=record.scores,
            **{name: getattr(record, name) for name in shared.split()},
        )

    def _keep(self, stage: Stage | None, records: Records, arm: int) -> Choice | None:
        """Make a stage's weights the run's `best.pth`, or the baseline's. A stale one goes in any case."""
        file = self.folder.best_files[arm]
        held, source = file_digest(file) if file.exists() else None, stage and self.folder.find_weights(stage)
        if held != (stage and records[stage].weights) and (source or not stage):
            self.folder.claim_best(file)
            if held and (home := self.folder.stage_weights().get(held)) and not home.exists():
                copy_file(file, home)  # it was the last copy of a stage's weights
            if source:
                copy_file(source, file)
            else:
                file.unlink()
        if stage is None or (scores := records[stage].scores) is None:
            return None
        return Choice(stage.name, scores, records[stage].weights, records[stage].operating)

    def _notes(self, records: Records, best: Stage | None) -> list[str]:
        first = self.ledger.best(records)
        notes = [
            f"{stage.name} is worse than {first.name} on the hold-out."
            for stage, record in records.items()
            if first and stage.kind == "round" and mean_ap(record) < mean_ap(records[first])
        ]
        if best and best.twin:
            notes.append(
                f"The baseline is the best on the hold-out, so best.pth is {best.name}, without pseudo-labels."
            )
        if best and self.setup.spec(best).cfg.model != self.setup.cfg.model:  # type: ignore[union-attr]
            notes.append("best.pth belongs to the model with round_overrides. Other tools need those in its config.")
        if len(self._planned(records)) < len(self.setup.plan):
            notes.append("The rounds ended early, because the hold-out stopped improving.")
        return notes
