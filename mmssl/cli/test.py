"""Score a checkpoint on a config's test set."""

import argparse
import os

from mmssl.cli.common import add_config_options, load
from mmssl.errors import MmsslError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("checkpoint", metavar="CHECKPOINT")
    parser.add_argument("--work-dir", metavar="DIR", help="for the log")
    parser.add_argument("--out", metavar="FILE.pkl", help="dump the predictions, as MMDetection does")
    parser.add_argument("--json-prefix", metavar="PREFIX", help="write PREFIX.bbox.json and score nothing")
    parser.add_argument("--show", action="store_true", help="show the predictions")
    parser.add_argument("--show-dir", metavar="DIR", help="save images with the predictions drawn")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each image")
    add_config_options(parser)


def run(args: argparse.Namespace) -> None:
    cfg = load(args)
    from mmdet.evaluation import DumpDetResults

    from mmssl.compat.runner import fresh_runner
    from mmssl.mmconfig.datasets import named_classes, read_split, use_our_readers
    from mmssl.mmconfig.loading import beyond_boxes
    from mmssl.models.loading import lift_caps, load_detector
    from mmssl.training.stage_config import skip_pretrained

    if not cfg.get("test_dataloader"):
        raise MmsslError(f"{args.config} has no test_dataloader.")
    if args.out and not args.out.endswith((".pkl", ".pickle")):
        raise MmsslError("--out must be a .pkl file. For COCO results, use --json-prefix.")
    if os.path.exists(args.checkpoint) or "://" not in args.checkpoint:
        load_detector(cfg, args.checkpoint)  # MMEngine would only warn, and score random weights
    if not beyond_boxes(cfg):
        images = read_split(cfg, "test", named_classes(cfg)).images
        lift_caps(cfg.model, 2 * max((len(image.labels) for image in images), default=0))
        use_our_readers(cfg)
        if not args.json_prefix and not any(len(image.labels) for image in images):
            args.json_prefix = os.path.join(cfg.work_dir, "results")
            print(f"The test set has no boxes to score with. Writing its detections to {args.json_prefix}.bbox.json.")
    skip_pretrained(cfg.model)
    cfg.update(load_from=args.checkpoint, resume=False)
    if args.json_prefix:
        cfg.merge_from_dict(dict(test_evaluator=dict(format_only=True, outfile_prefix=args.json_prefix)))
    if args.show or args.show_dir:
        drawing = dict(draw=True, show=args.show, wait_time=args.wait_time, test_out_dir=args.show_dir)
        cfg.merge_from_dict({"default_hooks.visualization": dict(type="mmdet.DetVisualizationHook", **drawing)})
    with fresh_runner(cfg) as runner:
        if args.out:
            runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=args.out))
        runner.test()
