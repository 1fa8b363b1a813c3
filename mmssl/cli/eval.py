"""Score a COCO result file against true boxes."""

import argparse
import json
import sys
from collections.abc import Sequence

from mmssl.errors import MmsslError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("truth", metavar="TRUTH", help="a COCO annotation file, a YOLO data.yaml or a Pascal VOC set")
    parser.add_argument("results", metavar="RESULTS", help="a COCO result file")
    parser.add_argument(
        "--iou",
        nargs="+",
        action="extend",
        default=[],
        metavar="CLASS=IOU",
        help="a class's IoU for mAP, such as car=0.7; a bare number sets it for all others (default: 0.5)",
    )
    parser.add_argument(
        "--split", choices=("train", "val", "test"), default="val", help="of a data.yaml (default: val)"
    )
    parser.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="the classes that the results' category_id 1, 2, ... stand for (default: the truth's own ids, which for "
        "Pascal VOC count from 1 in alphabetical order)",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON, from 0 to 1")


def run(args: argparse.Namespace) -> None:
    import msgspec

    from mmssl.evaluation.scoring import class_ious, score
    from mmssl.evaluation.table import score_table
    from mmssl.io.annotations import is_voc_set, is_yolo_file, read_annotations
    from mmssl.io.boxes import look_normalised
    from mmssl.io.files import listing
    from mmssl.io.naming import image_ids
    from mmssl.io.results import read_result_file

    named, default = _parse_ious(args.iou)
    truth = read_annotations(args.truth, classes=args.classes, split=args.split)
    if args.classes:
        truth.category_ids = tuple(range(1, len(truth.classes) + 1))
    elif is_voc_set(args.truth):
        order = listing(truth.classes)
        print(f"category_id 1, 2, ... are taken to be {order}. Give --classes if they are not.", file=sys.stderr)
    ious = class_ious(named, truth.classes, default)
    if not truth.box_counts().any():
        raise MmsslError(f"{args.truth} has no true box to score against. Give a file with annotations.")
    results = read_result_file(args.results)
    if look_normalised(results.detections.boxes):
        raise MmsslError(f"The boxes of {args.results} are normalised to 0 to 1. Give x, y, width, height in pixels.")
    ids = image_ids(results, truth.images, positional=is_yolo_file(args.truth) or is_voc_set(args.truth))
    if strays := [results.names.get(id_, id_) for id_ in results.image_ids if id_ not in ids]:
        raise MmsslError(
            f"{args.results}: {'file_name' if results.names else 'image_id'} {listing(strays, 5)} is not among the "
            f"images of {args.truth}. Check that both files belong to the same split."
        )
    detections = results.under(ids).by_image(truth.category_ids)
    scores = score(truth, detections, ious.tolist())

    for repair, count in truth.repairs.items():
        print(f"{args.truth}: {repair}: {count:,}", file=sys.stderr)
    if absent := [name for name in truth.classes if name not in scores.classes]:
        print(f"Not scored, for lack of a true box: {', '.join(absent)}", file=sys.stderr)
    print(json.dumps(msgspec.to_builtins(scores), indent=1) if args.json else score_table(scores))


def _parse_ious(settings: Sequence[str]) -> tuple[dict[str, float], float | None]:
    """The IoUs by class name, and that of the other classes if it is given."""
    ious: dict[str, float] = {}
    for setting in settings:
        name, _, text = setting.rpartition("=")
        try:
            value = float(text)
        except ValueError:
            value = 0.0
        if not 0 < value <= 1:
            raise MmsslError(f"--iou {setting}: expected CLASS=IOU with an IoU above 0 and at most 1, such as car=0.7.")
        if ious.setdefault(name, value) != value:
            raise MmsslError(f"--iou {setting} contradicts an earlier {ious[name]}. Give each class one IoU.")
    default = ious.pop("", None)
    return ious, default
