"""The adapter that lets any MMEngine Runner run the method."""

from __future__ import annotations

import copy
from typing import Any

from mmengine.device import get_device
from mmengine.runner import BaseLoop, Runner
from torch import nn

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.compat.runner import disarm
from mmssl.io.versioned import read_versioned, write_versioned
from mmssl.mmconfig.loading import prepare, read_config
from mmssl.models.loading import misfits, plain_weights
from mmssl.ranks import on_first_rank
from mmssl.registry import LOOPS
from mmssl.run.folder import locked
from mmssl.run.self_training import SelfTraining
from mmssl.run.summary import Summary


@LOOPS.register_module()
class SelfTrainingLoop(BaseLoop):
    """Trains fold teachers and then students, each stage in a Runner of its own. See `Options` for the settings.

    Afterwards the outer Runner holds the best model, so that `runner.test()` works as usual.
    """

    epoch = iter = 0
    max_epochs = max_iters = 1

    def __init__(self, runner: Runner, dataloader: Any = None, **settings: Any) -> None:
        self._runner = runner
        cfg = copy.deepcopy(runner.cfg)
        cfg.update(train_cfg=settings, work_dir=runner.work_dir, launcher=runner.launcher)
        prepare(cfg)
        self.method = SelfTraining(cfg)
        cfg.load_from = on_first_rank(self._initial_weights)
        self._rearm = disarm(runner)

    def _initial_weights(self) -> str | None:
        """OpenMMLab's `--resume` clears `load_from`, from which the teachers that have yet to start need theirs."""
        cfg, folder = self.method.cfg, self.method.folder.path
        with locked(folder):
            first = read_versioned(folder / "run.json")
            if not cfg.get("resume"):
                start = cfg.get("load_from")
            elif first:
                start = first["load_from"]
            else:
                start = read_config(cfg.filename).get("load_from") if cfg.filename else cfg.get("load_from")
            if first is None or first["load_from"] != start:
                write_versioned(folder / "run.json", {"load_from": start, "first_format": self.method.first_format})
        return start

    def run(self) -> nn.Module:
        method, model = self.method, self.runner.model
        method.run(Summary(method.cfg, method.options, method.data, self.runner.visualizer))
        best = method.folder.path / "best.pth"
        if best.exists() and not misfits(model, weights := plain_weights(read_checkpoint(best))):
            model.load_state_dict(weights, strict=False)
        self._rearm()
        return model.to(get_device())
