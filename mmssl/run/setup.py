"""All that a run knows before it starts: its settings, data, detectors and plan. Building it writes nothing."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.errors import MmsslError, refuse_unknown
from mmssl.io.annotations import read_annotations
from mmssl.io.pool import has_own_ids
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations
from mmssl.io.run_records import RunRecord
from mmssl.labeling.labeler import Labeler, LabelingData
from mmssl.labeling.options import CYCLE_VIEWS, DEFAULT_VIEWS, LabelingOptions
from mmssl.mmconfig.datasets import find_image_dir, is_ours_to_read, split_leaves
from mmssl.mmconfig.loading import input_files, load_second_config, student_config
from mmssl.mmconfig.model import portable, refuse_beyond_boxes
from mmssl.mmconfig.pipelines import inference_leaf, loads_upright
from mmssl.models.loading import build_model, misfits
from mmssl.plan import RunOptions, Stage
from mmssl.ranks import on_first_rank
from mmssl.run.cycles import EarlierRun
from mmssl.run.data import FROM_LOADER, RunData, load_data
from mmssl.run.folder import RunFolder
from mmssl.run.pool import Sources, index_pool, sources_of
from mmssl.splits.stored import Cuts
from mmssl.teachers.base import Frame, TeacherSpec
from mmssl.teachers.opening import find_teacher, first_frame
from mmssl.training.stage_config import StageRecipe

LARGER_FOUNDATION = "mmssl::teachers/dinov2_base.py"
# In a cycle's short round, the news is in the labelled images: the pool's labels only repeat what the model knows.
CYCLE_SHARES = dict(labeled_share=0.65, labeled_finish=0.5)


def todays_defaults(continues: bool = False) -> dict:
    """A run keeps those that it began with, so that its rounds and its baseline stay alike across releases."""
    larger = dict(foundation=LARGER_FOUNDATION) if get_device() == "cuda" else {}
    views, shares = (CYCLE_VIEWS, CYCLE_SHARES) if continues else (DEFAULT_VIEWS, {})
    return RunOptions.defaults() | larger | shares | {"rpg": views | {"soft": True, "prune": True}}


def example_of(labeled: Annotations, upright: bool) -> Frame:
    """The image on which teachers try their speed-ups: the labelled one with the most boxes."""
    return first_frame([max(labeled.images, key=lambda image: len(image.labels)).path], upright)


class RunSetup:
    """`specs` has each teacher stage's detector, and `student` that of all other stages."""

    def __init__(self, cfg: Config) -> None:
        refuse_beyond_boxes(cfg)
        self.cfg, self.folder = cfg, RunFolder(cfg.work_dir)
        self.upright = loads_upright(inference_leaf(cfg)["pipeline"])
        continues = bool(cfg.train_cfg.get("continue_from"))
        self.record = on_first_rank(self.folder.run_record) or RunRecord(todays_defaults(continues))
        self.options = options = RunOptions.of(cfg.train_cfg, self.record.defaults)
        self._labeling = [LabelingOptions.of(self.given_rpg(first), self.record.defaults["rpg"]) for first in (0, 1)]
        self.earlier = EarlierRun.open(options.continue_from, cfg.work_dir) if options.continue_from else None
        self.data, self._earlier_pool = on_first_rank(self._load_data)
        if self.data.spare_fold:  # round 1 trains on it, and leaves too few images to fit the views on
            self._labeling[0].focus = self._labeling[0].prune = False
        self.classes = self.data.labeled.classes
        self.student = TeacherSpec(student_config(cfg), None, self.classes, "The student")

        entries = options.entries
        self.guests = {n: load_second_config(e.config, cfg) for n, e in enumerate(entries, 1) if e.config}
        if options.foundation:
            self._adapt_foundation(self.guests[len(entries)])
        self.specs = {
            Stage("teacher", number): find_teacher(entry, cfg, self.guests.get(number), self.classes)
            for number, entry in enumerate(entries, 1)
        }
        known = {label for spec in self.specs.values() for label in spec.labels_in(self.classes).tolist()}
        own_start = not self.is_student(Stage("teacher", 1))
        self.plan = options.plan(own_start, not known.issuperset(range(len(self.classes))), self.data.spare_fold)
        refuse_unknown(options.stages or (), [stage.name for stage in self.plan], "train_cfg.stages")
        self.selected = list(filter(options.selects, self.plan))
        if any(stage.teachers for stage in self.selected) and not self.pool_sources:
            raise MmsslError("train_cfg.unlabeled must name the pool: a folder, a COCO file or a list of paths.")
        self.pool: LabelingData | None = None
        self.warned: set[str] = set()  # the stack's warnings that the user has been shown

    def _adapt_foundation(self, cfg: Config) -> None:
        if self.options.foundation_weights:
            cfg.model.backbone.init_cfg.checkpoint = self.options.foundation_weights
        for step in () if self.upright else dicts_in([cfg.train_dataloader, cfg.test_dataloader]):
            if type_name(step) == "LoadImageFromFile":
                step["color_type"] = "color_ignore_orientation"

    def _load_data(self) -> tuple[RunData, Sources]:
        sets, pool = self.earlier.read(self.cfg) if self.earlier else (None, {})
        return load_data(self.cfg, self.options, Cuts.read(self.folder.path / "split.json"), sets), pool

    @property
    def pool_sources(self) -> Sources:
        return self._earlier_pool | sources_of(self.options.unlabeled, self.options.image_dir)

    def given_rpg(self, first: int) -> dict:
        """The config's settings for the first labelling, or for the later ones."""
        settings = Config(dict(rpg=copy.deepcopy(self.options.rpg or {})))
        if first and self.options.first_rpg:
            settings.merge_from_dict(dict(rpg=self.options.first_rpg))
        return settings.rpg.to_dict()

    def labeling_options(self, stage: Stage) -> LabelingOptions:
        return self._labeling[stage.number == 1]

    def labeler(self, stage: Stage) -> Labeler:
        assert self.pool is not None
        data = replace(self.pool, holdout=self.data.evidence(stage))
        return Labeler(self.labeling_options(stage), data, self.folder.of(Stage("round", 1)) / "predictions")

    def spec(self, stage: Stage) -> TeacherSpec:
        """Its `checkpoint` is set only for a given teacher."""
        return self.specs.get(stage, self.student)

    def trained(self, stage: Stage) -> TeacherSpec:
        """A finished stage as a teacher."""
        if (spec := self.spec(stage)).cfg is None:
            return spec
        if (weights := on_first_rank(lambda: self.folder.find_weights(stage))) is None:
            raise MmsslError(
                f"The weights of {self.folder.of(stage)} are gone, and are needed. Restore them, or train that stage "
                "again with --cfg-options train_cfg.overwrite=True."
            )
        return replace(spec, checkpoint=weights)

    def is_student(self, stage: Stage) -> bool:
        """Whether a stage's weights are those of the run's own detector, and so can start a round or be `best.pth`."""
        spec, student = self.spec(stage), self.student.cfg
        assert student is not None
        if spec.cfg is None or spec.labels_in(self.classes).tolist() != list(range(len(self.classes))):
            return False
        if portable(spec.cfg.model) == portable(student.model):
            return True
        return portable(spec.cfg.model) == portable(self.cfg.model) and self._overrides_keep_shapes

    @cached_property
    def _overrides_keep_shapes(self) -> bool:
        assert self.student.cfg is not None
        return not misfits(build_model(self.student.cfg.model), build_model(self.cfg.model).state_dict())

    def is_guest(self, stage: Stage) -> bool:
        """Whether it has a config of its own."""
        return stage.kind == "teacher" and stage.number in self.guests

    def recipe(self, stage: Stage) -> StageRecipe:
        cfg, guest = self.cfg if stage.start else self.spec(stage).cfg, self.is_guest(stage)
        if not (cfg and cfg.get("train_cfg") and cfg.get("train_dataloader")):
            raise MmsslError(f"{self.spec(stage).name} cannot be trained without a train_cfg and a train_dataloader.")
        from_loader = self.data.holdout_source == FROM_LOADER
        own = from_loader and not guest and not all(map(is_ours_to_read, split_leaves(self.cfg, "val")))
        seed = (self.cfg.get("randomness") or {}).get("seed") or 0
        return StageRecipe(cfg, self.options, stage, self.classes, seed, guest, own)

    def load_from(self, stage: Stage) -> str | None:
        """The weights that a stage without a `start` begins with."""
        return (self.guests[stage.number] if self.is_guest(stage) else self.cfg).get("load_from")

    def inputs(self) -> list[str]:
        return [file for cfg in (self.cfg, *self.guests.values()) for file in input_files(cfg)]

    @cached_property
    def example(self) -> Frame:
        return example_of(self.data.labeled, self.upright)

    @cached_property
    def pool_truth(self) -> Annotations | None:
        """Read for the summary alone."""
        file = self.options.pool_truth
        return read_annotations(file, self.options.image_dir, self.classes) if file else None

    def open_pool(self, folder: Path, keyed: bool = True) -> None:
        """List the pool into `folder` if a round is to run or to be judged, and check what depends on the pool."""
        options, data = self.options, self.data
        rounds = [stage for stage in self.plan if stage.teachers]
        if not self.pool_sources or not on_first_rank(
            lambda: any(options.selects(s) or self.folder.record(s) for s in rounds)
        ):
            return

        def index() -> tuple[PoolIndex, list[str], str | None]:
            if options.unlabeled and not options.image_dir:
                own = next(iter(sources_of(options.unlabeled, None)))
                options.image_dir = self._earlier_pool.get(own) or find_image_dir(self.cfg, options.unlabeled)
            pool, notes = index_pool(options, data, folder, self._earlier_pool)
            return pool.keyed() if keyed else pool, notes, options.image_dir

        pool, notes, options.image_dir = on_first_rank(index)
        data.notes += notes
        own = data.labeled, data.holdout, data.in_use, self.upright
        self.pool = LabelingData(
            pool, self.classes, data.labeled.category_ids, not has_own_ids(list(self.pool_sources)), *own
        )
        for stage in rounds[:2]:
            self.labeler(stage).check()
        _ = self.pool_truth
