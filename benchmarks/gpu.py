"""All that needs a GPU, in pieces that are each meant to take under ten minutes."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import large, training
from benchmarks.timing import table

ROOT = Path(__file__).parents[1]


def tests(*files: str) -> Callable[[bool], str]:
    def run(shrunk: bool) -> str:
        command = [sys.executable, "-m", "pytest", "-q", "-rs", *["--collect-only"] * shrunk, *files]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
        return done.stdout

    return run


def labeling_profile(shrunk: bool) -> str:
    """Of YOLOv8-s, whose network is so quick that it hides nothing of the rest."""
    kinds = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * torch.cuda.is_available()]
    with large.sides("yolov8", shrunk) as sides, profile(activities=kinds) as profiler:
        sides.ours()
    averages = profiler.key_averages()
    orders = ["self_cpu_time_total", *["self_cuda_time_total"] * torch.cuda.is_available()]
    return "\n".join([sides.speedups, *(averages.table(sort_by=order, row_limit=25) for order in orders)])


def steps(job: training.Large, compiled: bool) -> Callable[[bool], str]:
    def run(shrunk: bool) -> str:
        if not shrunk:
            return table(training.large_steps((job,), compiled))
        head = "bbox_head" if job.model else "bbox_head.head_module"
        narrow = {f"model.{part}.widen_factor": 0.125 for part in ("backbone", "neck", head)}
        return table(training.large_steps((job._replace(side=256, batch=8, overrides=narrow),), compiled, 4, 0))

    return run


# Each takes whether it is shrunk, and gives its report.
PIECES: dict[str, Callable[[bool], str]] = {
    "tests": tests("tests/teachers/test_batched.py", "tests/teachers/test_mmdet.py", "tests/models/test_tuning.py"),
    "runs": tests("tests/pipeline/test_cuda.py"),
    "p7": lambda shrunk: table([large.labeling_row("p7", shrunk)]),
    "yolov8": lambda shrunk: table([large.labeling_row("yolov8", shrunk)]),
    "train_p7": steps(training.LARGE[0], compiled=False),
    "train_yolov5": steps(training.LARGE[1], compiled=False),
    "profile": labeling_profile,
    "train_p7_compiled": steps(training.LARGE[0], compiled=True),
    "train_yolov5_compiled": steps(training.LARGE[1], compiled=True),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("pieces", nargs="*", help=f"of {', '.join(PIECES)}; by default all")
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT", "work_dirs/gpu"), help="gets PIECE.txt")
    parser.add_argument("--shrunk", action="store_true", help="try the code on small models, and only list the tests")
    args, failed = parser.parse_args(), []
    if unknown := sorted(set(args.pieces) - set(PIECES)):
        parser.error(f"there is no piece {unknown[0]}; choose from {', '.join(PIECES)}")
    if not (args.shrunk or torch.cuda.is_available()):
        parser.error("there is no GPU; --shrunk tries the code on a CPU")
    args.out.mkdir(parents=True, exist_ok=True)
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "a CPU"
    for name in args.pieces or PIECES:
        try:
            report = PIECES[name](args.shrunk)
        except Exception:  # time on a GPU is scarce, so the other pieces still run
            report = traceback.format_exc()
            failed.append(name)
        report = f"{name}, on {device} with torch {torch.__version__}\n{report}\n"
        (args.out / f"{name}.txt").write_text(report)
        print(report, flush=True)
    sys.exit(f"These pieces failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
