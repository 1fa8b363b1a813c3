"""Runs that are killed, stopped, doubled or out of disk. `MMSSL_KILLS=20` makes the first test thorough."""

import errno
import json
import multiprocessing
import os
import random
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from miniature import ANY_BOX, ON_CPU, free_port, mmssl, read, tool
from shapes import write_learner

from mmssl.run.locks import locked_by_all_ranks

KILLS = int(os.environ.get("MMSSL_KILLS", 2))
BY_EPOCH = """
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=3, val_interval=3)
log_processor = dict(by_epoch=True)
param_scheduler = [dict(type='CosineAnnealingLR', T_max=3, end=3, convert_to_iter_based=True)]
"""
# Each event of these kinds is a moment at which a run may be killed.
MOMENTS = {"step": 36, "checkpoint": 16, "shard": 18, "record": 12}
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or the imports would start CUDA, which no fork survives
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["mmssl", "mmssl.api", "mmssl.plugin.loop", "torch._dynamo", "mmyolo.models", "mmyolo.datasets", "mmssl.cli.main"]
)


def write_config(folder, shapes, extra="", **loop):
    """Four stages of four steps, or of three epochs of three."""
    length = dict(round_steps=9) if extra == BY_EPOCH else dict(max_iters=4, round_steps=4)
    loop = dict(num_teachers=2, num_rounds=2, rpg=dict(sizes=1.0, filter=ANY_BOX)) | length | loop
    return write_learner(folder, shapes, extra, **loop)


def launch(config, kind=None, count=0, how=signal.SIGKILL):
    """Start the run in a new process, which logs its events and signals itself at the `count`th of a `kind`."""
    process = SERVER.Process(target=exec, args=(CHILD, dict(config=str(config), kind=kind, count=count, how=int(how))))
    process.start()
    return process


CHILD = """
import json, os, sys
from pathlib import Path
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop
from mmssl.cli.main import main

sys.stdout = open(os.devnull, "w")
left = [count]

def note(what, **facts):
    if what == kind:
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), how)
    with open(Path(config).with_name("events.jsonl"), "a") as file:
        print(json.dumps(dict(what=what, **facts)), file=file)

for loop in (EpochBasedTrainLoop, IterBasedTrainLoop):
    def run_iter(self, *args, stock=loop.run_iter):
        weights = sum(float(p.detach().double().sum()) for p in self.runner.model.parameters())
        note("step", stage=Path(self.runner.work_dir).name, step=self.iter, weights=weights)
        stock(self, *args)
    loop.run_iter = run_iter

def replace(source, target, stock=os.replace):
    what = {".pth": "checkpoint", ".npz": "shard"}.get(Path(target).suffix)
    what = "record" if Path(target).name == "stage.json" else what
    if what and "rehearsal" not in str(target) and Path(target).name != "seen.npz":
        note(what, file=str(target))  # the file is written, but not yet in place
    stock(source, target)
os.replace = replace

main(["train", config, "--resume"])
"""


def finish(process):
    process.join(200)
    return process.exitcode


def check_whole(run):
    for file in run.rglob("[!.]*"):
        if file.suffix == ".pth":
            assert torch.load(file, weights_only=True)["state_dict"]
        elif file.suffix == ".npz":
            assert all(array is not None for array in np.load(file).values())
        elif file.suffix == ".json" and "vis_data" not in file.parts:
            read(file)


def check_history(folder, steps, repeatable):
    """Every stage took all its steps from the right weights, and nothing finished was made twice."""
    run, events = folder / "run", [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    assert read(run, "summary.json")["finished"] and not list(run.rglob("*.partial"))
    shards = [event["file"] for event in events if event["what"] == "shard"]
    assert len(shards) == len(set(shards)) >= MOMENTS["shard"]
    order = [event["stage"] for event in events if event["what"] == "step"]
    assert order == sorted(order, key=["teacher_1", "teacher_2", "round_1", "round_2"].index)
    for stage, source in (("teacher_1", None), ("teacher_2", None), ("round_1", "teacher_1"), ("round_2", "round_1")):
        taken = [event for event in events if event.get("stage") == stage]
        numbers = [event["step"] for event in taken]
        assert set(numbers) == set(range(steps)) and len(numbers) <= steps + repeatable
        if source:
            state = torch.load(run / source / "weights.pth", weights_only=True)["state_dict"]
            start = sum(float(value.double().sum()) for key, value in state.items() if key.endswith(("weight", "bias")))
            assert [event["weights"] for event in taken if event["step"] == 0][-1] == pytest.approx(start)


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_killed_run_resumes(seed, shapes, tmp_path):
    kind = list(MOMENTS)[seed % len(MOMENTS)]
    config = write_config(tmp_path, shapes, BY_EPOCH)
    assert finish(launch(config, kind, random.Random(seed).randint(1, MOMENTS[kind]))) == -signal.SIGKILL
    check_whole(tmp_path / "run")
    assert finish(launch(config)) == 0
    check_history(tmp_path, steps=9, repeatable=3)


def test_sigterm_stops_an_iteration_based_run_resumably(shapes, tmp_path):
    config = write_config(tmp_path, shapes, "default_hooks['checkpoint']['interval'] = 2")
    assert finish(launch(config, "step", 12, signal.SIGTERM)) == -signal.SIGTERM
    assert finish(launch(config)) == 0
    check_history(tmp_path, steps=4, repeatable=1)


def test_a_moved_run_resumes_on_more_ranks_with_its_steps(shapes, tmp_path):
    config = write_config(tmp_path, shapes, BY_EPOCH, num_teachers=1, num_rounds=1)
    assert finish(launch(config, "step", 9 + 8)) == -signal.SIGKILL  # in the round's last epoch
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    output = tool("dist_train.sh", config, 2, "--work-dir", moved, "--resume", PORT=free_port(), **ON_CPU).stdout
    assert "teacher_1 is already finished" in output and "round_1: resuming" in output
    assert any("resumed epoch: 2, iter: 6" in log.read_text() for log in moved.glob("round_1/*/*.log"))
    assert [stage["steps"] for stage in read(moved, "summary.json")["stages"]] == [9, 9]


def test_two_launches_share_the_work(shapes, tmp_path):
    config = write_config(tmp_path, shapes)
    assert [finish(process) for process in [launch(config), launch(config)]] == [0, 0]
    check_whole(tmp_path / "run")
    check_history(tmp_path, steps=4, repeatable=0)


def test_another_launch_does_not_clear_away_a_file_that_is_being_written(learnt, monkeypatch):
    run, replace, others = learnt / "run", os.replace, []

    def take(folder):
        with locked_by_all_ranks(folder, run):
            pass

    def replace_late(partial, file):
        if Path(file).name == "seen.npz":
            others.append(threading.Thread(target=take, args=[Path(file).parent]))
            others[-1].start()
            others[-1].join(0.3)
        replace(partial, file)

    files = list(run.glob("*/seen.npz"))
    for file in files:
        file.unlink()
    monkeypatch.setattr(os, "replace", replace_late)
    mmssl("train", learnt / "config.py")
    for other in others:
        other.join()
    assert len(others) == len(files) == 2 and all(map(Path.exists, files))


def test_a_full_disk_loses_nothing(shapes, tmp_path, monkeypatch):
    config, run, sync = write_config(tmp_path, shapes, num_rounds=1), tmp_path / "run", os.fsync

    def sync_until_full(descriptor):
        if list(run.rglob("segment_*.npz")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patched, pytest.raises(SystemExit, match="No space left on device"):
        patched.setattr(os, "fsync", sync_until_full)
        mmssl("train", config)
    check_whole(run)
    written = (run / "teacher_2" / "weights.pth").stat().st_mtime_ns
    mmssl("train", config)
    assert read(run, "summary.json")["finished"] and (run / "teacher_2" / "weights.pth").stat().st_mtime_ns == written
