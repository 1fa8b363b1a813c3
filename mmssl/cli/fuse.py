"""Fuse COCO result files into one."""

import argparse
import sys
from typing import TYPE_CHECKING

from mmssl.errors import MmsslError

if TYPE_CHECKING:
    from mmssl.io.results import ResultFile

_OWN_METHOD = "vote"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="COCO result files with the same ids")
    parser.add_argument("--out", required=True, metavar="FILE", help="the result file to write")
    parser.add_argument("--weights", nargs="+", type=float, metavar="W", help="one per file; only their ratios count")
    parser.add_argument(
        "--method",
        choices=(_OWN_METHOD, "wbf", "nms", "soft_nms", "nmw"),
        default=_OWN_METHOD,
        help="weighted boxes fusion with one vote per file (the default), or a method of ensemble-boxes",
    )
    parser.add_argument("--iou-thr", type=float, default=0.55, help="boxes merge above this IoU (default: %(default)s)")
    parser.add_argument("--skip-box-thr", type=float, default=0.0, help="leave out input boxes under this score")


def run(args: argparse.Namespace) -> None:
    from mmssl.fusion.wbf import EnsembleBoxesFusion, WeightedBoxesFusion, relative_weights
    from mmssl.io.naming import under_common_ids
    from mmssl.io.ownership import claim_output
    from mmssl.io.records import Detections
    from mmssl.io.results import read_result_file, write_results

    claim_output(args.out, args.results)
    relative_weights(args.weights, len(args.results))
    thresholds = (args.iou_thr, args.skip_box_thr)
    own = args.method == _OWN_METHOD
    fusion = WeightedBoxesFusion(*thresholds) if own else EnsembleBoxesFusion(args.method, *thresholds)

    files = under_common_ids([read_result_file(path) for path in args.results])
    _check(files)
    image_ids, category_ids = {}, {}
    for file in reversed(files):  # the first file's spelling wins
        image_ids.update(file.image_ids)
        category_ids.update(file.category_ids)
    categories = list(category_ids.values())
    sources = [file.by_image(categories) for file in files]
    in_order = dict.fromkeys(id_ for source in sources for id_ in source)
    nothing = Detections()
    names = {id_: name for file in files for id_, name in file.names.items()}
    names = names if names.keys() >= in_order.keys() else {}
    fused = (
        (image_ids[id_], fusion([each.get(id_, nothing) for each in sources], args.weights), names.get(id_))
        for id_ in in_order
    )
    write_results(args.out, fused, categories)
    print(f"Fused the boxes of {len(in_order):,} images into {args.out}")


def _check(files: "list[ResultFile]") -> None:
    """Refuse files whose numbers cannot be averaged, and warn of those that seem to belong elsewhere."""
    from mmssl.io.boxes import look_normalised

    filled = [file for file in files if len(file.detections)]
    normalised = [file.path for file in filled if look_normalised(file.detections.boxes)]
    if 0 < len(normalised) < len(filled):
        raise MmsslError(f"The boxes of {normalised[0]} are normalised to 0 to 1, unlike others. Give all in pixels.")
    for file in filled:
        low, high = file.detections.scores.min(), file.detections.scores.max()
        if low < 0 or high > 1:
            raise MmsslError(f"{file.path} has scores from {low:g} to {high:g}. To be fused they must lie in 0 to 1.")
        if file.image_ids.keys().isdisjoint(filled[0].image_ids):
            print(f"Warning: {file.path} and {filled[0].path} have no image_id in common.", file=sys.stderr)
