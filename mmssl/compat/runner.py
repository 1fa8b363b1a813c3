"""Making MMEngine's Runner work inside another one, and with several processes on CPUs."""

from __future__ import annotations

import gc
import io
import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import collect_results, is_main_process
from mmengine.logging import MessageHub, MMLogger
from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from torch import nn

from mmssl.compat.config_files import config_text
from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.compat.console import hide_chatter
from mmssl.io.ownership import is_sealed, sealed_write


def unwrap(model: nn.Module) -> nn.Module:
    return model.module if is_model_wrapper(model) else model


def prepare_ranks(cfg: Config) -> None:
    """MMEngine's launchers select a GPU, its DDP names one, and SyncBN needs one. Without GPUs, use gloo.

    Under Slurm they also give every job the same port, which two jobs on one node cannot share.
    """
    if cfg.get("launcher") == "slurm":
        os.environ.setdefault("MASTER_PORT", str(20000 + int(os.environ.get("SLURM_JOB_ID", 9500)) % 10000))
    if cfg.get("launcher", "none") == "none" or get_device() != "cpu":
        return
    if not torch.distributed.is_initialized():
        if cfg.launcher == "slurm":
            _export_slurm_variables()
        torch.distributed.init_process_group("gloo")
    cfg.model_wrapper_cfg = dict(
        type="MMDistributedDataParallel",
        device_ids=None,
        broadcast_buffers=False,
        find_unused_parameters=cfg.get("find_unused_parameters", False),
    )
    cfg.pop("sync_bn", None)
    if type_name(cfg.model) == "YOLODetector":
        cfg.model.use_syncbn = False
    for part in dicts_in(cfg.model):
        if part.get("type") == "SyncBN":
            part["type"] = "BN"


def _export_slurm_variables() -> None:
    for ours, theirs in (("RANK", "SLURM_PROCID"), ("WORLD_SIZE", "SLURM_NTASKS"), ("LOCAL_RANK", "SLURM_LOCALID")):
        os.environ[ours] = os.environ[theirs]
    if "MASTER_ADDR" not in os.environ:
        hosts = subprocess.check_output(["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]], text=True)
        os.environ["MASTER_ADDR"] = hosts.split()[0]


def disarm(runner: Runner) -> Callable[[], None]:
    """Keep the outer Runner from training, loading or holding a device while the stages run.

    `Runner.train` goes on to build schedulers and a validation loop, initialise weights, resume, and copy
    the model for its EMA, none of which the outer model needs. The result restores hooks and validation.
    """
    hooks, val_loop = runner._hooks, runner._val_loop
    runner.model = unwrap(runner.model).cpu()
    runner.optim_wrapper = OptimWrapper(torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=0))
    runner.param_schedulers = runner.auto_scale_lr = runner._val_loop = None
    runner._has_loaded = True
    runner._init_model_weights = lambda: None
    runner._maybe_compile = lambda target: None
    runner._hooks = []

    def rearm() -> None:
        runner._hooks, runner._val_loop = hooks, val_loop

    return rearm


def quick_config_text() -> AbstractContextManager:
    """MMEngine runs yapf over the config at every log, dump and checkpoint, which takes seconds each time."""
    return patch.object(Config, "pretty_text", property(config_text))


def _dump_config(runner: Runner) -> None:
    """The stock method replaces any file of the config's name in the work folder, even the config itself."""
    if not is_main_process():
        return
    file = Path(runner.work_dir, Path(runner.cfg.filename or f"{runner.timestamp}.py").name)
    if file.exists() and (not is_sealed(file) or (runner.cfg.filename and file.samefile(runner.cfg.filename))):
        file = file.with_name(f"{runner.timestamp}.py")
    with sealed_write(file) as out:
        out.write(runner.cfg.pretty_text.encode())


def _collect_results(results: list, size: int, device: str = "cpu", tmpdir: str | None = None) -> list | None:
    """Metrics would gather through `./.dist_test`, which other nodes may not see. "gpu" means any process group."""
    return collect_results(results, size, "gpu")


@contextmanager
def fresh_runner(cfg: Config) -> Iterator[Runner]:
    """A stock Runner that shares nothing with the others in this process, and leaves nothing behind.

    Runners find their logger, message hub and visualizer by name in global tables. While it is built, its
    long report of environment and config goes to the log file alone.
    """
    tables = [kind._instance_dict for kind in (MMLogger, MessageHub, DefaultScope, Visualizer)]
    tables += [kind._instance_dict for kind in _subclasses(Visualizer)]
    saved = [dict(table) for table in tables]
    if cfg.get("visualizer"):
        cfg.visualizer["name"] = f"{cfg.get('experiment_name')}_{uuid.uuid4().hex[:8]}"
    runner = None
    try:
        with (
            quick_config_text(),
            patch.object(Runner, "dump_config", _dump_config),
            redirect_stdout(io.StringIO()) as silenced,
        ):
            runner = Runner.from_cfg(cfg)
        for handler in runner.logger.handlers:
            if getattr(handler, "stream", None) is silenced:
                handler.setStream(sys.stdout)
        hide_chatter(runner.logger)
        with quick_config_text(), patch("mmengine.evaluator.metric.collect_results", _collect_results):
            yield runner
    finally:
        if runner is not None and saved[0]:
            for handler in runner.logger.handlers:
                handler.close()
            vars(runner).clear()  # models and loader workers outlive their Runner's last reference
        for table, entries in zip(tables, saved):
            if entries:
                table.clear()
                table.update(entries)
        gc.collect()
        torch.cuda.empty_cache()


def reopen(visualizer: Visualizer) -> None:
    """Let closed back ends start again at their next use. They have no method for that."""
    for backend in visualizer._vis_backends.values():
        backend._env_initialized = False


def first_and_last_step(runner: Runner, batch_size: int, between: Callable[[Callable[[Any], None]], None]) -> None:
    """Make `runner.train()` skip all steps but these two, and then validate once.

    Hooks still see every epoch begin, so that the last step runs under the config's final pipeline and losses.
    After the first, `between` gets a function that takes that step again with any batch.
    """
    loop = runner.train_loop

    def draw() -> Any:
        loop.dataloader.batch_sampler.batch_size = batch_size
        return next(iter(loop.dataloader))

    def step(iteration: int, batch: Any) -> None:
        loop._iter = iteration
        runner.model.train()
        runner.call_hook("before_train_iter", batch_idx=0, data_batch=batch)
        outputs = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
        runner.call_hook("after_train_iter", batch_idx=0, data_batch=batch, outputs=outputs)
        loop._iter += 1

    def run() -> nn.Module:
        runner.call_hook("before_train")
        for epoch in range(loop.max_epochs):
            loop._epoch = epoch
            runner.call_hook("before_train_epoch")
            if loop.epoch == 0:
                step(0, draw())
                between(partial(step, 0))
        step(loop.max_iters - 1, draw())
        runner.call_hook("after_train_epoch")
        loop._epoch += 1
        if runner.val_loop is not None:
            runner.val_loop.run()
        runner.call_hook("after_train")
        return runner.model

    loop.run = run


def _subclasses(kind: Any) -> list[Any]:
    return [found for child in kind.__subclasses__() for found in (child, *_subclasses(child))]
