"""Convert a Scaled-YOLOv4 or YOLOR checkpoint from its authors' format, without running code from it."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a file such as yolov4-p7.pt or yolor-p6.pt")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    from mmssl.models.yolo.convert import convert_checkpoint

    model = convert_checkpoint(args.source, args.out)
    print(f"Wrote {args.out}: the weights for configs/_base_/models/{model.arch}.py, with {model.num_classes} classes.")
    if model.widen_factor != 1:
        print(f"Its width is not the authors'. Set widen_factor={model.widen_factor} in backbone, neck and head.")
    if model.anchors is not None:
        print("Its anchors were refitted, and boxes will be wrong unless the config has them too:")
        anchors = json.dumps(model.anchors, separators=(",", ":"))
        print(f'  --cfg-options model.bbox_head.anchors="{anchors}"')
