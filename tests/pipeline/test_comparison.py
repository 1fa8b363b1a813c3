import sys

import numpy as np
import pytest
from miniature import read, write_config
from shapes import write_learner

from benchmarks import comparison, mean_teacher
from benchmarks.comparison_table import Run, comparison_table
from mmssl.io.annotations import read_annotations
from mmssl.io.records import Detections


@pytest.mark.thorough
def test_the_comparison_runs_every_arm_from_the_same_teacher(shapes, tmp_path, monkeypatch, capsys):
    config, arms = write_learner(tmp_path, shapes, round_steps=2), ["ours", "paper", "true_boxes", "mean_teacher"]
    monkeypatch.setattr(mean_teacher, "SETTINGS", mean_teacher.SETTINGS[:1])
    peer = mean_teacher.peer_config

    def gently(*arguments):  # the config's own rate would undo its start in so few steps
        (cfg := peer(*arguments)).optim_wrapper.optimizer.lr = 1e-3
        return cfg

    monkeypatch.setattr(mean_teacher, "peer_config", gently)
    monkeypatch.setattr(
        sys, "argv", ["-", str(config), "--truth", str(shapes / "pool.json"), "--seeds", "0", "--arms", *arms]
    )
    comparison.main()
    rows = [line[2:].split(" | ") for line in capsys.readouterr().out.splitlines()[-5:]]
    assert [row[0] for row in rows] == ["baseline", "ours", "true_boxes", "paper", "mean_teacher"]
    assert rows[1][7].startswith("1.0x the steps") and float(rows[4][4]) > 30

    runs = [tmp_path / "run", tmp_path / "run_comparison/paper_0", tmp_path / "run_comparison/true_boxes_0"]
    records = [read(run, "round_1/stage.json") for run in runs]
    assert len({(record["fingerprint"]["starting weights"], *record["schedule"]) for record in records}) == 1
    assert not any(box["iscrowd"] for box in read(runs[1], "round_1/pseudo_labels.json")["annotations"])
    ours, truth = (
        sorted(box["bbox"] for box in read(*file)["annotations"])
        for file in ([runs[2], "round_1/pseudo_labels.json"], [shapes, "pool.json"])
    )
    assert ours == truth


def test_a_gain_counts_only_the_seeds_that_both_sides_have(scenes):
    truth = read_annotations(scenes / "val.json")
    perfect = Run(1.0, {i.id: Detections(i.boxes, np.ones(len(i.labels)), i.labels) for i in truth.images})
    blind = Run(0.0, {})
    runs = dict(baseline={0: blind, 1: blind}, ours={0: perfect, 1: blind}, no_flip={0: blind}, true_boxes={2: perfect})
    assert comparison_table(runs, truth, 0.5, None).splitlines()[2:] == [
        "| baseline | 0, 1 | 0.0 | 0.0, 0.0 | 0.0 |  | 0% |  |",
        "| ours | 0, 1 | 50.0 | 100.0, 0.0 | 50.0 | +50.0 (+50.0 to +50.0) | 50% |  |",
        "| no_flip | 0 | 0.0 | 0.0 | 0.0 | -100.0 (-100.0 to -100.0) | 0% |  |",
        "| true_boxes | 2 | 100.0 | 100.0 | 100.0 |  | 100% |  |",
    ]


@pytest.mark.parametrize(
    ("first_format", "loop", "message"),
    [(1, {}, "earlier release's method"), (None, dict(holdout="fold"), "not on folds")],
)
def test_an_unfair_comparison_is_refused(scenes, tmp_path, monkeypatch, first_format, loop, message):
    config, run = write_config(tmp_path, scenes, rotate_folds=True, **loop), tmp_path / "run"
    run.mkdir()
    if first_format:
        (run / "run.json").write_text(f'{{"format_version": {first_format}, "first_format": {first_format}}}')
    monkeypatch.setattr(sys, "argv", ["comparison", str(config)])
    with pytest.raises(SystemExit, match=message):
        comparison.main()
    assert not (run / "teacher_1").exists()
