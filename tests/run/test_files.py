"""We delete or replace only what we wrote, and finished work survives."""

import errno
import os
import shutil

import filelock
import pytest
import torch
from miniature import edit, mmssl, read, stamps
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from shapes import write_learner

from mmssl.io.pool import iter_pool
from mmssl.run import locks

OVERWRITE = "--cfg-options", "train_cfg.overwrite=True"


@pytest.mark.parametrize("command", ["label", "predict", "test", "fuse"])
def test_an_output_replaces_only_an_earlier_output(command, learnt):
    model, pool = (learnt / "config.py", learnt / "run/best.pth"), learnt / "data/pool"

    def write(out):
        arguments = {
            "label": (*model, "--sizes", 96, "--unlabeled", pool, "--out", out),
            "predict": (*model, "--sizes", 96, "--images", pool, "--out", out),
            "test": (*model, "--work-dir", learnt / "log", "--json-prefix", str(out).removesuffix(".bbox.json")),
            "fuse": (next(learnt.glob("run/teacher_1/results_holdout*")), "--out", out),
        }
        mmssl(command, *arguments[command])

    out, link = learnt / "out.bbox.json", learnt / "link.bbox.json"
    write(out)
    write(out)
    out.write_text(out.read_text().replace('"score":0', '"score": 0', 1))
    os.link(learnt / "data/val.json", link)
    for file in (out, link):
        before = file.read_bytes()
        with pytest.raises(SystemExit, match=r"did not write it or it has been edited|one of the inputs"):
            write(file)
        assert file.read_bytes() == before


def test_an_earlier_output_that_the_config_reads_is_an_input(learnt):
    arguments = (
        learnt / "config.py",
        learnt / "run/best.pth",
        "--images",
        learnt / "data/pool",
        "--out",
        learnt / "a.json",
    )
    mmssl("predict", *arguments)
    with pytest.raises(SystemExit, match="one of the inputs"):
        mmssl("predict", *arguments, "--cfg-options", f"train_cfg.rpg.outside={learnt / 'a.json'}")


@pytest.mark.parametrize(
    "name",
    [
        "best.pth",
        "summary.json",
        "report.html",
        "teacher_1/weights.pth",
        "teacher_1/resume.pth",
        "round_1/pseudo_labels.json",
    ],
)
def test_a_file_of_the_users_stops_the_run_before_any_work(name, shapes, tmp_path):
    file = tmp_path / "run" / name
    file.parent.mkdir(parents=True)
    if name.endswith(".pth"):
        torch.save(dict(state_dict=dict(weight=torch.ones(1))), file)
    else:
        file.write_text('{"mine": 1}')
    before = file.read_bytes()
    with pytest.raises(SystemExit, match=f"{name} exists, and mmssl did not write it"):
        mmssl("train", write_learner(tmp_path, shapes), *OVERWRITE)
    assert file.read_bytes() == before and not list(tmp_path.rglob("stage.json"))


def test_overwrite_spares_inputs_corrections_and_other_files(learnt):
    config, run = learnt / "config.py", learnt / "run"
    with pytest.raises(SystemExit, match="one of the inputs"):
        mmssl("train", config, *OVERWRITE, f"train_cfg.teachers={run / 'teacher_1/weights.pth'}")
    edit(run / "round_1/review_queue.json", lambda queue: queue["annotations"].clear())
    with pytest.raises(SystemExit, match=r"review_queue\.json exists"):
        mmssl("train", config, *OVERWRITE, "train_cfg.round_steps=3")
    others = [
        (run / "round_1/review_queue.json").rename(run / "round_1/results_mine.json"),
        run / "round_1/epoch_9.pth",
    ]
    shutil.copy(run / "best.pth", others[1])
    mmssl("train", config, *OVERWRITE, "train_cfg.round_steps=3")
    assert read(run, "round_1/stage.json")["steps"] == 3 and all(file.exists() for file in others)


def test_the_review_folder_has_the_queue_in_order_and_keeps_corrections(learnt):
    folder, queue = learnt / "run/round_1/review", read(learnt, "run/round_1/review_queue.json")
    copies = [file.read_bytes() for file in sorted(folder.glob("images/train/*"))]
    assert copies == [(learnt / "data/pool" / image["file_name"]).read_bytes() for image in queue["images"]] != []
    assert len(read(folder, "annotations/instances_train.json")["annotations"]) == len(queue["annotations"])
    assert not any("review" in image.file_name for image in iter_pool(learnt))  # as if the run lay within its pool
    edit(folder / "annotations/instances_train.json", lambda content: content["annotations"].clear())
    with pytest.raises(SystemExit, match=r"instances_train\.json exists"):
        mmssl("train", learnt / "config.py", *OVERWRITE, "train_cfg.round_steps=3")
    assert read(learnt, "run/round_1/stage.json")["steps"] == 30


def test_a_pruned_folder_stays_finished_and_keeps_its_best_model(learnt):
    config, run = learnt / "config.py", learnt / "run"
    edit(run / "round_1/stage.json", lambda record: record["scores"].update(mAP=1.5))
    mmssl("train", config)
    best, final = (run / "best.pth").read_bytes(), read(run, "summary.json")["final"]
    (run / "round_1/weights.pth").unlink()
    shutil.rmtree(run / "round_1/predictions")
    mmssl("train", config)
    assert read(run, "summary.json")["final"] == final and not (run / "round_1/weights.pth").exists()
    with pytest.raises(SystemExit, match="Changed: seed"):
        mmssl("train", config, "--cfg-options", "randomness.seed=1")
    mmssl("train", config, "--cfg-options", "train_cfg.num_rounds=0")
    assert (run / "round_1/weights.pth").read_bytes() == best != (run / "best.pth").read_bytes()


def test_damaged_files_of_ours_are_rebuilt_without_training(learnt):
    run = learnt / "run"
    summary, best, before = read(run, "summary.json"), (run / "best.pth").read_bytes(), stamps(run, "weights.pth")
    for pattern in ("*.json", "best.pth", "report.html", "*/stage.json", "*/results_*", "*/seen.npz", "pool/list_*"):
        for file in run.glob(pattern):
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    mmssl("train", learnt / "config.py")
    assert read(run, "summary.json") == summary and (run / "best.pth").read_bytes() == best
    assert stamps(run, "weights.pth") == before


@HOOKS.register_module(force=True)
class Overflow(Hook):
    """What steps that the scaler has skipped look like to later hooks."""

    priority = "HIGHEST"

    def __init__(self, steps):
        self.steps = steps

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if runner.iter >= runner.max_iters - self.steps:
            outputs["loss"] = torch.tensor(float("inf"))


def test_an_overflow_passes_and_a_divergence_keeps_the_sound_checkpoint(shapes, tmp_path):
    def train(steps):
        extra = f"custom_hooks = [dict(type='mmengine.Overflow', steps={steps})]\n"
        extra += "default_hooks['checkpoint']['interval'] = 2"
        mmssl("train", write_learner(tmp_path, shapes, extra, num_rounds=0, max_iters=6))

    with pytest.raises(SystemExit, match="diverged in teacher_1"):
        train(3)
    assert [file.name for file in tmp_path.rglob("*.pth")] == ["resume.pth"]
    train(1)
    assert read(tmp_path, "run/summary.json")["finished"]


def test_without_flock_a_dead_hosts_lease_runs_out(tmp_path, monkeypatch):
    def no_flock(*arguments, **options):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(locks, "FileLock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    with locks.locked(tmp_path):
        marker = (tmp_path / ".lease").read_bytes()
        with pytest.raises(filelock.Timeout):
            filelock.SoftFileLease(tmp_path / ".lease", lease_duration=0.3).acquire(timeout=0.5)
    (tmp_path / ".lease").write_bytes(marker.replace(os.uname().nodename.encode(), b"another"))
    with locks.locked(tmp_path):
        assert b"another" not in (tmp_path / ".lease").read_bytes()
