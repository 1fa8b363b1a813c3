"""What a run leaves for the next cycle, and what `continue_from` takes from it. The earlier folder is only read."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from mmengine.config import Config

from mmssl.compat.config_files import config_text
from mmssl.errors import MmsslError
from mmssl.io.annotations import read_annotations, write_coco
from mmssl.io.digest import annotations_digest, file_digest
from mmssl.io.images import stored_size
from mmssl.io.ownership import sealed_write
from mmssl.io.run_records import Cycle, RunSummary
from mmssl.mmconfig.datasets import find_image_dir
from mmssl.mmconfig.loading import load_second_config
from mmssl.mmconfig.pipelines import inference_leaf, loads_upright
from mmssl.plan import RunOptions
from mmssl.run.data import RunData, Sets, load_data
from mmssl.run.folder import RunFolder, read_record
from mmssl.run.pool import Sources, sources_of
from mmssl.splits.stored import Cuts

_RELAUNCH = "Run its `mmssl train` command once more, which trains nothing and notes where its data lies now."


def refuse_own_folder(earlier: str | Path, work_dir: str | Path) -> None:
    if Path(work_dir).resolve().is_relative_to(Path(earlier).resolve()):
        raise MmsslError(
            f"A run that continues {earlier} needs a --work-dir outside it, since that run stays as it is."
        )


def leave_inputs(folder: RunFolder, cfg: Config, data: RunData) -> None:
    """The run's config and sets, so that the user's own files may change before the next cycle."""
    with sealed_write(folder.config_file) as out:
        out.write(config_text(cfg).encode())
    for file, images in zip(folder.set_files, (data.labeled, data.holdout, data.test)):
        if images:
            write_coco(file, images, absolute=True)


@dataclass
class EarlierRun:
    folder: RunFolder
    summary: RunSummary

    @staticmethod
    def open(path: str | Path, work_dir: str | Path) -> EarlierRun:
        """Raises unless a run in `work_dir` can continue it."""
        refuse_own_folder(path, work_dir)
        folder = RunFolder(path)
        if (summary := folder.summary()) is None:
            raise MmsslError(f"{path} has no summary.json. Give the work folder of a finished run to continue from.")
        if not summary.finished:
            raise MmsslError(f"{path} is not finished. Finish it with its own command, and then continue from it.")
        if not summary.data.holdout:
            raise MmsslError(f"{path} was scored on folds, and so has no hold-out for another cycle to keep.")
        best = folder.best_files[0]
        if not summary.best or not best.is_file() or summary.best.weights not in ("", file_digest(best)):
            raise MmsslError(f"{best} is missing, or is not the file that its run wrote. Restore it.")
        return EarlierRun(folder, summary)

    @property
    def cycles(self) -> list[Cycle]:
        return self.summary.cycles or [self.summary.as_cycle(self.folder.path.name)]

    @property
    def config_file(self) -> Path:
        """A run that left no inputs still has the config that its last launch dumped."""
        if self.folder.config_file.exists():
            return self.folder.config_file
        dumps = [file for file in self.folder.path.glob("*.py") if b"SelfTrainingLoop" in file.read_bytes()]
        if not dumps:
            raise MmsslError(f"{self.folder.path} holds no config. {_RELAUNCH}")
        return max(dumps, key=os.path.getmtime)

    def read(self, cfg: Config) -> tuple[Sets, Sources]:
        """Its labelled sets and its pool, for a run with this config."""
        record = self.folder.run_record()
        try:
            if record is None or record.pool is None:
                return self._read_by_config(load_second_config(self.config_file, cfg))
            counts, check = self.summary.data, loads_upright(inference_leaf(cfg)["pipeline"]) or stored_size
            labeled, holdout, test = (
                read_annotations(file, None, self.summary.classes, check_images=check) if count else None
                for file, count in zip(self.folder.set_files, (counts.labeled, counts.holdout, counts.test))
            )
        except MmsslError as error:
            raise MmsslError(f"Cannot read the data of {self.folder.path}. {_RELAUNCH}\n{error}") from error
        assert labeled and holdout
        return Sets(labeled, holdout, test), record.pool

    def _read_by_config(self, cfg: Config) -> tuple[Sets, Sources]:
        record = self.folder.run_record()
        options = RunOptions.of(cfg.train_cfg, record.defaults if record else None)
        data = load_data(cfg, options, Cuts.read(self.folder.path / "split.json"))
        stage = read_record(self.folder.path / self.summary.stages[0].name)
        if not data.holdout or not stage or stage.fingerprint.get("hold-out") != annotations_digest(data.holdout):
            raise MmsslError("Its config no longer gives the hold-out that it was scored on.")
        image_dir = options.unlabeled and (options.image_dir or find_image_dir(cfg, options.unlabeled))
        return Sets(data.labeled, data.holdout, data.test), sources_of(options.unlabeled, image_dir or None)
