"""The method from end to end: teachers, then rounds that each label the pool and train on it."""

from __future__ import annotations

import copy
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_world_size

from mmssl.compat.runner import fresh_runner
from mmssl.errors import MmsslError
from mmssl.evaluation.label_quality import label_quality
from mmssl.evaluation.scoring import score
from mmssl.io.annotations import read_annotations, write_coco
from mmssl.io.atomic import remove_partial_files
from mmssl.io.digest import annotations_digest, digest, file_digest
from mmssl.io.migrations import loop_settings_of, rpg_settings_of
from mmssl.io.records import Annotations
from mmssl.labeling.ensemble import Member
from mmssl.labeling.labeler import Context, RPGHook, build_rpg
from mmssl.labeling.pool_pass import Labels
from mmssl.mmconfig.datasets import find_image_dir
from mmssl.mmconfig.loading import refuse_beyond_boxes
from mmssl.models.loading import load_detector
from mmssl.plan import Options, Stage
from mmssl.progress import say
from mmssl.ranks import failing_together, on_first_rank
from mmssl.report.text import labelling_notes
from mmssl.run.data import RunData, index_pool, load_data
from mmssl.run.folder import WEIGHTS_FILE, RunFolder, locked, locked_by_all_ranks
from mmssl.run.scoring import stage_detections
from mmssl.run.summary import Summary
from mmssl.run.weights import export_weights
from mmssl.training.hooks import Diverged
from mmssl.training.schedule import Schedule, own_schedule
from mmssl.training.stage_config import RESUME_FILE, StageRecipe


class SelfTraining:
    """A run, as a function of a prepared config. Building it checks settings and labelled data."""

    def __init__(self, cfg: Config) -> None:
        refuse_beyond_boxes(cfg)
        self.cfg, self.folder = cfg, RunFolder(cfg.work_dir)
        self.first_format = self.folder.first_format()
        self.options = Options.of(loop_settings_of(self.first_format, cfg.train_cfg))
        self.first_rpg, self.later_rpg = (
            build_rpg(rpg_settings_of(self.first_format, self.rpg_settings(number))) for number in (1, 2)
        )
        self.data: RunData = on_first_rank(lambda: load_data(cfg, self.options))
        self.teachers = [stage for stage in self.options.plan() if stage.kind == "teacher"]
        self.context: Context | None = None
        for path in self.options.teachers:
            on_first_rank(lambda path=path: bool(load_detector(cfg, path)))  # type: ignore[misc]

    def rpg_settings(self, number: int) -> dict:
        settings = Config(dict(rpg=copy.deepcopy(self.options.rpg or {})))
        if number == 1 and self.options.first_rpg:
            settings.merge_from_dict(dict(rpg=self.options.first_rpg))
        return settings.rpg.to_dict()

    def open_pool(self, folder: Path) -> Context:
        """List the pool into `folder`, and check what depends on it."""
        options, data = self.options, self.data

        def index() -> Any:
            options.image_dir = options.image_dir or find_image_dir(self.cfg, options.unlabeled)
            with locked(folder):
                remove_partial_files(folder)
                name = digest([options.unlabeled, options.image_dir, options.max_pool, sorted(data.in_use.paths)])
                return index_pool(options, data, folder / f"{name}.jsonl")

        pool, notes = on_first_rank(index)
        data.notes += notes
        self.context = Context(
            pool, data.labeled.classes, data.labeled.category_ids, data.labeled, data.holdout, data.in_use
        )
        self.first_rpg.check(self.context)
        self.later_rpg.check(self.context)
        _ = self.pool_truth
        return self.context

    @cached_property
    def pool_truth(self) -> Annotations | None:
        """Read for the summary alone."""
        file = self.options.pool_truth
        return read_annotations(file, self.options.image_dir, self.data.labeled.classes) if file else None

    def run(self, summary: Summary) -> None:
        with failing_together(self.folder.path):
            if self.options.needs_pool:
                self.open_pool(self.folder.path / "pool")
            for note in self.data.notes:
                say(note)
            for stage in self.options.plan():
                if self.options.selects(stage) and not summary.stopped_before(stage):
                    self._run_stage(stage, summary)
            summary.conclude()

    def recipe(self, stage: Stage) -> StageRecipe:
        return StageRecipe(self.cfg, self.options, stage, self.data.labeled.classes)

    def _run_stage(self, stage: Stage, summary: Summary) -> None:
        with locked_by_all_ranks(self.folder.of(stage)):
            fingerprint = on_first_rank(lambda: self._fingerprint(stage))
            record = on_first_rank(lambda: self.folder.admit(stage, fingerprint, self.options.overwrite))
            if record and record["finished"]:
                say(f"{stage.name} is already finished.")
            else:
                on_first_rank(summary.publish)
                self._finish(stage, record or {"fingerprint": fingerprint, "finished": False})
        summary.announce(stage)

    def _fingerprint(self, stage: Stage) -> dict[str, str]:
        data, options = self.data, self.options
        parts = self.recipe(stage).fingerprint()
        parts |= {"hold-out": annotations_digest(data.scoring_images(stage, options)), "IoUs": digest(data.ious)}
        if stage.kind == "teacher" and options.teachers:
            kept = {name: parts[name] for name in ("model", "test pipeline", "hold-out", "IoUs")}
            return {**kept, "given checkpoint": file_digest(options.teachers[stage.number - 1])}
        parts["training images"] = annotations_digest(data.training_images(stage, options))
        if stage.kind == "teacher":
            start = self.cfg.get("load_from")
            return {**parts, "load_from": file_digest(start) if start and Path(start).is_file() else str(start)}
        parts["starting weights"] = self._finished(stage.previous, stage)["weights"]
        parts |= {"oversample_rare": digest(options.oversample_rare), "average_rounds": digest(options.average_rounds)}
        if stage.kind == "baseline":
            return {**parts, "steps": digest(self._finished(Stage("round", stage.number), stage)["schedule"])}
        assert self.context is not None
        rpg = {
            key: value for key, value in self.rpg_settings(stage.number).items() if key not in ("batch_size", "outside")
        }
        return {
            **parts,
            "teachers": digest([member.digest for member in self._members(stage)]),
            "pool": self.context.pool.digest,
            "groups": digest([options.group_field, options.group_pattern]),
            "rpg": digest([rpg, self.rpg(stage).outside_digests()]),
            "labeled_share": digest(options.labeled_share),
            "labeled_finish": digest(options.labeled_finish),
        }

    def _finished(self, needed: Stage, by: Stage) -> dict[str, Any]:
        if (record := self.folder.finished(needed)) is None:
            raise MmsslError(f"{by.name} needs {needed.name}, which is not finished. Add it to train_cfg.stages.")
        return record

    def rpg(self, stage: Stage) -> RPGHook:
        return self.first_rpg if stage.number == 1 else self.later_rpg

    def _members(self, stage: Stage) -> list[Member]:
        makers = self.teachers if stage.number == 1 else [stage.previous]
        return [Member(self.cfg, self.folder.of(m) / WEIGHTS_FILE, self._finished(m, stage)["weights"]) for m in makers]

    def _context(self, stage: Stage) -> Context:
        """With the last round's stored predictions, where they cover the whole pool."""
        assert self.context is not None
        last = stage.previous
        if last.kind == "teacher" or not self.rpg(last).can_pass_on(self._members(last), self.context):
            return self.context
        stores = self.rpg(last).stores(self._members(last), self._context(last), self.folder.of(last) / "predictions")
        return replace(self.context, earlier=stores) if stores["pool"].folder.exists() else self.context

    def _finish(self, stage: Stage, record: dict[str, Any]) -> None:
        folder, start = self.folder.of(stage), time.monotonic()
        images = self.data.training_images(stage, self.options)
        scoring = self.data.scoring_images(stage, self.options)
        if stage.kind == "teacher" and self.options.teachers:
            source = Path(self.options.teachers[stage.number - 1])
            record.update(given=source.name, labeled_images=None, schedule=None)
        else:
            source, pseudo = folder / RESUME_FILE, None
            if stage.kind == "round":
                labels = self._label(stage)
                pseudo, record["labels"] = labels.pseudo, labels.record or None
                record.setdefault("labeling_seconds", time.monotonic() - start)
            record["labeled_images"] = len(images.images)
            self._train(stage, record, images, scoring, pseudo)
        record.update(self._keep_weights(stage, source, scoring), seconds=time.monotonic() - start, finished=True)

        def close() -> None:
            self.folder.save(stage, record)
            (folder / RESUME_FILE).unlink(missing_ok=True)

        on_first_rank(close)

    def _label(self, stage: Stage) -> Labels:
        folder = self.folder.of(stage)
        say(f"{stage.name}: labelling the pool.")
        labels = self.rpg(stage).label(self._members(stage), self._context(stage), folder / "predictions")
        if self.pool_truth:
            for name, quality in label_quality(labels.pseudo, self.pool_truth).items():
                labels.record["classes"][name].update(quality)

        def write() -> None:
            write_coco(folder / "pseudo_labels.json", labels.pseudo)
            write_coco(folder / "inputs" / "pseudo.json", labels.pseudo, absolute=True)
            write_coco(folder / "inputs" / "review.json", labels.review, absolute=True)
            write_coco(folder / "review_queue.json", labels.for_labelling_tools())

        on_first_rank(write)
        for line in labelling_notes(labels.record) if labels.record else ():
            say(f"{stage.name}: {line}")
        return labels

    def _train(
        self,
        stage: Stage,
        record: dict[str, Any],
        images: Annotations,
        scoring: Annotations,
        pseudo: Annotations | None,
    ) -> None:
        folder, recipe, all_labeled = self.folder.of(stage), self.recipe(stage), len(self.data.labeled.images)
        if "schedule" not in record:  # fixed from here on, also for another number of ranks
            if stage.kind == "baseline":
                twin = self._finished(Stage("round", stage.number), stage)
                record.update(schedule=twin["schedule"], own_schedule=twin["own_schedule"])
            else:
                count = len(images.images) + (len(pseudo.images) if pseudo else 0)
                record["schedule"] = recipe.schedule(count, all_labeled, get_world_size())
                record["own_schedule"] = own_schedule(recipe.cfg, recipe.steps_per_pass(all_labeled, get_world_size()))
        schedule, own = Schedule(*record["schedule"]), Schedule(*record["own_schedule"])

        def write() -> None:
            write_coco(folder / "inputs" / "labeled.json", images, absolute=True)
            write_coco(folder / "inputs" / "holdout.json", scoring, absolute=True)
            self.folder.save(stage, record)

        on_first_rank(write)
        start = (
            self.cfg.get("load_from") if stage.kind == "teacher" else str(self.folder.of(stage.previous) / WEIGHTS_FILE)
        )
        cfg = recipe.build(folder, schedule, own, start, pseudo is not None)
        say(f"{stage.name}: {'resuming' if cfg.resume else 'training'}, {schedule.steps} steps in all.")
        try:
            with fresh_runner(cfg) as runner:
                runner.train()
        except Diverged:
            self.folder.forget(stage)
            raise

    def _keep_weights(self, stage: Stage, source: Path, scoring: Annotations) -> dict[str, Any]:
        """Write and score the stage's own weights, or their mean with the last round's where that scores better."""
        folder = self.folder.of(stage)

        def attempt(*sources: Path) -> dict[str, Any]:
            weights = on_first_rank(lambda: export_weights(sources, folder, self.cfg.model, self.data.labeled.classes))
            scores = score(scoring, stage_detections(self.cfg, folder, scoring, "holdout"), self.data.ious)
            return dict(weights=weights, scores=scores, averaged=len(sources) > 1)

        own = attempt(source)
        # A fold could not judge fairly, since the last round has trained on it.
        if stage.kind == "teacher" or stage.number == 1 or not (self.options.average_rounds and self.data.holdout):
            return own
        mean = attempt(source, self.folder.of(stage.previous) / WEIGHTS_FILE)
        return mean if mean["scores"]["mAP"] > own["scores"]["mAP"] else attempt(source)
