"""The adapter that lets any MMEngine Runner run the method."""

from __future__ import annotations

import copy
from typing import Any

from mmengine.device import get_device
from mmengine.runner import BaseLoop, Runner
from mmengine.visualization import Visualizer
from torch import nn

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.compat.runner import disarm, reopen
from mmssl.io.run_records import RunSummary
from mmssl.mmconfig.loading import prepare
from mmssl.models.loading import build_model, plain_weights
from mmssl.registry import LOOPS
from mmssl.run.self_training import self_train
from mmssl.run.setup import RunSetup


@LOOPS.register_module()
class SelfTrainingLoop(BaseLoop):
    """Trains teachers and then students, each stage in a Runner of its own. See `RunOptions` for the settings.

    Afterwards the outer Runner holds the best model, so that `runner.test()` works as usual.
    """

    epoch = iter = 0
    max_epochs = max_iters = 1

    def __init__(self, runner: Runner, dataloader: Any = None, **settings: Any) -> None:
        self._runner = runner
        cfg = copy.deepcopy(runner.cfg)
        cfg.update(train_cfg=dict(settings, type="mmssl.SelfTrainingLoop"))
        cfg.update(work_dir=runner.work_dir, launcher=runner.launcher)
        prepare(cfg)
        self.setup = RunSetup(cfg)
        self.summary: RunSummary | None = None
        self._rearm = disarm(runner)

    def run(self) -> nn.Module:
        runner, setup = self.runner, self.setup
        runner.visualizer.close()  # services such as wandb have one run at a time, and each stage is one
        self.summary = summary = self_train(setup)
        reopen(runner.visualizer)
        _draw_curves(runner.visualizer, summary)
        if summary.best and setup.folder.best_files[0].exists():
            cfg = setup.spec(next(stage for stage in setup.plan if stage.name == summary.best.stage)).cfg
            if cfg and cfg.model != setup.cfg.model:
                runner.model = build_model(cfg.model)
            runner.model.load_state_dict(plain_weights(read_checkpoint(setup.folder.best_files[0])), strict=False)
        self._rearm()
        return runner.model.to(get_device())


def _draw_curves(visualizer: Visualizer, summary: RunSummary) -> None:
    """The teachers by number, and the rounds and their baseline from where they start."""
    for stage in summary.stages:
        curves = {} if stage.kind == "start" else {_CURVES[stage.kind]: stage.number}
        if stage is summary.start:
            curves |= dict.fromkeys(["self_training", *["baseline"] * (summary.baseline_best is not None)], 0)
        for curve, step in curves.items():
            visualizer.add_scalars(
                {f"{curve}/{key}": getattr(stage.scores, key) for key in ("mAP", "AP", "AP50")}, step
            )


_CURVES = {"teacher": "teachers", "round": "self_training", "baseline": "baseline"}
