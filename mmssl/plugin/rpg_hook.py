"""Reliable pseudo-label generation as a hook of an ordinary run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmssl.compat.checkpoints import use_safe_checkpoints
from mmssl.errors import MmsslError
from mmssl.io.ownership import claim_output
from mmssl.io.pool import iter_pool
from mmssl.labeling.options import LabelingOptions
from mmssl.mmconfig.loading import input_files
from mmssl.plan import RunOptions, TeacherEntry, checked
from mmssl.ranks import gather
from mmssl.registry import HOOKS
from mmssl.run.folder import LABELS_FILE
from mmssl.run.standalone import categories, label
from mmssl.teachers.opening import find_teacher


@HOOKS.register_module()
class RPGHook(Hook):
    """Labels the pool `unlabeled`, whose images lie under `image_dir`, with the model just trained.

    It takes `video_fps` frames from a second of video. The other settings are those of `LabelingOptions`.
    """

    priority = "LOWEST"

    def __init__(
        self, unlabeled: Any = None, image_dir: str | None = None, video_fps: float = 1.0, **settings: Any
    ) -> None:
        self.fps = checked(dict(video_fps=video_fps), RunOptions, "RPGHook").video_fps
        self.unlabeled, self.image_dir, self.options = unlabeled, image_dir, LabelingOptions.of(settings)

    def before_train(self, runner: Runner) -> None:
        if not self.unlabeled or next(iter_pool(self.unlabeled, self.image_dir), None) is None:
            raise MmsslError(f"RPGHook needs a pool of images, but `unlabeled` is {self.unlabeled!r}.")
        claim_output(Path(runner.work_dir, LABELS_FILE), input_files(runner.cfg), "Move it, or use another --work-dir.")

    def after_train(self, runner: Runner) -> None:
        """The model labels as its checkpoint would hold it: with an EMA's weights, if there is one."""
        cfg, out = runner.cfg, Path(runner.work_dir, LABELS_FILE)
        predictions = out.with_name("predictions")
        use_safe_checkpoints()
        runner.save_checkpoint(str(predictions), "labeller.pth", save_optimizer=False, save_param_scheduler=False)
        gather(None)
        teacher = find_teacher(TeacherEntry(str(predictions / "labeller.pth")), cfg, None, categories(cfg)[0])
        label(cfg, self.options, [teacher], self.unlabeled, self.image_dir, out, predictions, fps=self.fps)
