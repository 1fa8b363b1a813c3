import subprocess
import sys

from miniature import ENV, ROOT, read, write_config


def test_the_comparison_runs_every_arm_from_the_same_teacher(scenes, tmp_path):
    pool = dict(unlabeled=str(scenes / "pool.json"), image_dir=str(scenes / "pool"))
    config = write_config(tmp_path, scenes, num_teachers=1, num_rounds=1, **pool)
    command = [sys.executable, "-m", "benchmarks.comparison", config, scenes / "pool.json", "--seeds", "0"]
    command += ["--arms", "ours", "paper", "paper_all", "true_boxes", "no_pyramid"]
    done = subprocess.run(command, cwd=ROOT, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert [line.split(" | ")[0] for line in done.stdout.splitlines()[-6:]] == [
        "| baseline",
        "| ours",
        "| paper",
        "| paper_all",
        "| true_boxes",
        "| no_pyramid",
    ]

    runs = [tmp_path / "run", tmp_path / "run_comparison/paper_0", tmp_path / "run_comparison/true_boxes_0"]
    records = [read(run, "round_1/stage.json") for run in runs]
    assert len({(record["fingerprint"]["starting weights"], *record["schedule"]) for record in records}) == 1
    assert not any(box["iscrowd"] for box in read(runs[1], "round_1/pseudo_labels.json")["annotations"])
    assert len(read(runs[2], "round_1/pseudo_labels.json")["annotations"]) == len(
        read(scenes, "pool.json")["annotations"]
    )
