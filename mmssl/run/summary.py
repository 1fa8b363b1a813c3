"""What a run has achieved so far: `summary.json`, `best.pth`, the report and the closing table."""

from __future__ import annotations

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.visualization import Visualizer

from mmssl.evaluation.bootstrap import paired_gain
from mmssl.evaluation.scoring import score
from mmssl.io.atomic import atomic_write
from mmssl.io.records import Annotations
from mmssl.io.versioned import read_versioned, write_versioned
from mmssl.plan import Options, Stage
from mmssl.progress import say
from mmssl.ranks import on_first_rank
from mmssl.report.page import write_report
from mmssl.report.text import closing_table
from mmssl.run.data import RunData, subset
from mmssl.run.folder import WEIGHTS_FILE, RunFolder, locked, locked_by_all_ranks
from mmssl.run.scoring import stage_detections
from mmssl.training.schedule import Schedule

MAX_TAG_VALUES = 12


class Summary:
    """Everything here is rebuilt from the stages' own records, so launches that share a folder agree on it."""

    def __init__(self, cfg: Config, options: Options, data: RunData, visualizer: Visualizer | None = None) -> None:
        self.cfg, self.options, self.data, self.visualizer = cfg, options, data, visualizer
        self.folder = RunFolder(cfg.work_dir)

    def _scores(self, *kinds: str) -> dict[Stage, float]:
        """The finished stages' mAP on the hold-out, in order. Those built on since-replaced weights are stale."""
        records: dict[Stage, dict] = {}
        for stage in self.options.plan():
            if record := self.folder.finished(stage):
                start = records.get(stage.previous, {}).get("weights")
                if stage.kind == "teacher" or record["fingerprint"]["starting weights"] == start:
                    records[stage] = record
        return {stage: record["scores"]["mAP"] for stage, record in records.items() if stage.kind in kinds}

    def _best(self, *kinds: str) -> Stage | None:
        scores = self._scores(*kinds)
        return max(scores, key=scores.__getitem__, default=None)

    def stopped_before(self, stage: Stage) -> bool:
        """Whether `patience` rounds in a row before this one (or its twin) failed to improve on the hold-out."""
        if stage.kind == "teacher" or self.options.patience is None:
            return False
        best, waited = max(self._scores("teacher").values(), default=0), 0
        for earlier, value in self._scores("round").items():
            if earlier.number < stage.number and waited < self.options.patience:
                best, waited = (value, 0) if value > best else (best, waited + 1)
        return waited >= self.options.patience

    def announce(self, stage: Stage) -> None:
        """Log a finished stage's score, and add it to the visualizer's curve: the best teacher, then each round."""
        scores = (self.folder.finished(stage) or {})["scores"]
        say(f"{stage.name}: mAP {100 * scores['mAP']:.1f} on the hold-out.")
        if self.visualizer:
            curves = {{"teacher": "teachers", "round": "self_training"}.get(stage.kind, stage.kind): stage.number}
            if stage == Stage("teacher", 1):  # where the rounds start
                curves |= dict.fromkeys(["self_training", *["baseline"] * self.options.baseline], 0)
            for curve, step in curves.items():
                self.visualizer.add_scalars({f"{curve}/{key}": scores[key] for key in ("mAP", "AP", "AP50")}, step)

    def conclude(self) -> None:
        def complete() -> bool:
            done = self._scores("teacher", "round", "baseline")
            return all(stage in done or self.stopped_before(stage) for stage in self.options.plan())

        final = self._final() if on_first_rank(complete) else None
        say(closing_table(on_first_rank(lambda: self.publish(final))) + f"\nThe run is in {self.folder.path}.")

    def publish(self, final: dict[str, Any] | None = None) -> dict[str, Any]:
        with locked(self.folder.path):
            for partial in [*self.folder.path.glob(".*.partial"), *self.folder.path.glob("baseline/.*.partial")]:
                partial.unlink()
            before = read_versioned(self.folder.path / "summary.json") or {}
            data, done = self.data, self._scores("teacher", "round", "baseline")
            summary = {
                "finished": final is not None,
                "classes": list(data.labeled.classes),
                "ious": data.ious,
                "data": {
                    "labeled": len(data.labeled.images),
                    "holdout": data.holdout and len(data.holdout.images),
                    "holdout_source": data.holdout_source,
                    "test": data.test and len(data.test.images),
                },
                "planned": [stage.name for stage in self.options.plan() if not self.stopped_before(stage)],
                "stages": [self._describe(stage) for stage in done],
                "best": self._keep_best("round", self.folder.path, before.get("best")),
                "baseline_best": self._keep_best("baseline", self.folder.path / "baseline", before.get("baseline_best"))
                if self._scores("baseline")
                else None,
                "final": final,
                "notes": data.notes + self._notes(),
            }
            write_versioned(self.folder.path / "summary.json", summary)
            write_report(self.folder.path)
        return summary

    def _describe(self, stage: Stage) -> dict[str, Any]:
        record = self.folder.finished(stage) or {}
        own_fold = self.data.holdout is None
        return {
            "name": stage.name,
            "kind": stage.kind,
            "number": stage.number,
            "steps": record["schedule"] and Schedule(*record["schedule"]).steps,
            "scored_on": f"fold {(stage.number - 1) % self.options.num_folds + 1}" if own_fold else "hold-out",
            # Round 1 leaves out teacher 1's fold, but its labels come from teachers that trained on it.
            "trained_on_scored_images": (own_fold and stage.kind != "teacher")
            or bool(self.options.teachers and self.data.holdout_source != "val_dataloader"),
            **{
                key: record.get(key)
                for key in ("given", "labeled_images", "scores", "averaged", "seconds", "labeling_seconds", "labels")
            },
        }

    def _keep_best(self, kind: str, folder: Path, before: dict | None) -> dict[str, Any] | None:
        if (stage := self._best("teacher", kind)) is None:
            return None
        record = self.folder.finished(stage) or {}
        best = {"stage": stage.name, "weights": record["weights"], "scores": record["scores"]}
        if best != before or not (folder / "best.pth").exists():
            with (
                open(self.folder.of(stage) / WEIGHTS_FILE, "rb") as source,
                atomic_write(folder / "best.pth") as target,
            ):
                shutil.copyfileobj(source, target)
        return best

    def _notes(self) -> list[str]:
        teacher, scores = self._best("teacher"), self._scores("teacher", "round")
        notes = [
            f"{stage.name} is worse than {teacher.name} on the hold-out."
            for stage, value in scores.items()
            if teacher and stage.kind == "round" and value < scores[teacher]
        ]
        if any(map(self.stopped_before, self.options.plan())):
            notes.append("The rounds ended early, because the hold-out stopped improving.")
        return notes

    def _final(self) -> dict[str, Any]:
        """The best model against the baseline's best, or else against the best teacher."""
        best = self._best("teacher", "round")
        rival = self._best("teacher", "baseline")
        assert best is not None and rival is not None
        role = "test" if self.data.test else "holdout"
        images = self.data.test or self.data.scoring_images(best, self.options)

        def detect(stage: Stage) -> Any:
            with locked_by_all_ranks(self.folder.of(stage)):
                return stage_detections(self.cfg, self.folder.of(stage), images, role)

        ours, theirs = detect(best), detect(rival)

        def compare() -> dict[str, Any]:
            ious, groups = self.data.ious, self.data.grouping.of(images.images)
            tags = {
                field: {
                    value: {
                        "images": len(part.images),
                        "mAP": score(part, ours, ious)["mAP"],
                        "reference_mAP": score(part, theirs, ious)["mAP"],
                    }
                    for value, part in parts.items()
                }
                for field, parts in self._tagged(images).items()
            }
            return {
                "stage": best.name,
                "images": "test set" if self.data.test else "hold-out",
                "num_images": len(images.images),
                "num_groups": len(set(groups)),
                "used_for_selection": not self.data.test,
                "trained_on_scored_images": not self.data.test and self._describe(best)["trained_on_scored_images"],
                "scores": score(images, ours, ious),
                "reference": {
                    "stage": rival.name,
                    "is_baseline": self.options.baseline and self.options.num_rounds > 0,
                    "scores": score(images, theirs, ious),
                },
                "gain": paired_gain(images, [ours], [theirs], ious, groups),
                "tags": tags,
            }

        return on_first_rank(compare)

    def _tagged(self, images: Annotations) -> dict[str, dict[str, Annotations]]:
        """The images by each field that has a few text or yes/no values, such as the weather."""
        tagged = {}
        for field in dict.fromkeys(key for image in images.images for key in image.fields):
            values = [image.fields.get(field) for image in images.images]
            counts = Counter(value for value in values if isinstance(value, str | bool) and value != "")
            if field not in self.data.grouping.fields and 2 <= len(counts) <= min(MAX_TAG_VALUES, len(values) / 2):
                parts = {str(tag): subset(images, [value == tag for value in values]) for tag in counts}
                tagged[field] = {tag: part for tag, part in sorted(parts.items()) if part.box_counts().any()}
        return tagged
