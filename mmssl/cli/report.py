"""Write a run's report.html again."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("work_dir", metavar="WORK_DIR", type=Path, help="the run's folder, which holds summary.json")


def run(args: argparse.Namespace) -> None:
    from mmssl.report.page import REPORT_FILE, write_report

    for fault in write_report(args.work_dir, fresh=True)[:1]:
        print(f"Some pictures cannot be shown. {fault}")
    print(f"Wrote {args.work_dir / REPORT_FILE}.")
