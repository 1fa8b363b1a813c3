"""Write a detector as one ONNX graph, from an image of any size to its boxes, and check it against PyTorch."""

import argparse
from pathlib import Path

import mmssl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", metavar="WEIGHTS", help="a run's best.pth, or a stage's weights.pth")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="such as model.onnx")
    parser.add_argument("--config", metavar="CONFIG", help="only for weights that cannot be run without it")


def run(args: argparse.Namespace) -> None:
    detector = mmssl.load(args.weights, args.config)
    from mmssl.deploy.exporting import export_onnx

    compared = export_onnx(detector, args.out)
    print(f"Wrote {args.out}. Under onnxruntime it agrees with PyTorch on {compared:,} boxes, at three image sizes.")
