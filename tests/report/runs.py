"""Run folders from generated images and invented scores, held to the records that a run writes."""

import json
from dataclasses import replace

import cv2
import msgspec
import numpy as np

from mmssl.io.coco import write_coco
from mmssl.io.records import Annotations, LabeledImage
from mmssl.io.run_records import RunSummary
from mmssl.io.versioned import write_versioned


def scores(value, classes):
    """The first class scores `value`, and each further one half of the one before."""
    own = {name: {"iou": 0.5, "mAP": value / 2**n, "AP": 0.0, "AP50": 0.0} for n, name in enumerate(classes)}
    return {"mAP": value, "AP": value / 2, "AP50": value + 0.1, "classes": own}


def stage(kind, number, value, classes, labels=None):
    return {
        "name": f"baseline/round_{number}" if kind == "baseline" else f"{kind}_{number}",
        **dict(kind=kind, number=number, steps=1200, scored_on="hold-out", trained_on_scored_images=False),
        **dict(given=None, labeled_images=300, scores=scores(value, classes), labels=labels),
        **dict(seconds=4000 if labels else 90, labeling_seconds=610 if labels else None),
    }


def operating(classes):
    """One box of each class is taken for the next."""
    own = dict(confidence=0.4, measured=True, precision=0.8, recall=0.6, right=6, missed=3, spurious=2)
    return {name: dict(own, taken_for={other: 1}) for name, other in zip(classes, [*classes[1:], classes[0]])}


def labels_record(classes):
    own = {
        **dict(image_threshold=0.8, box_threshold=0.5, uncertain_threshold=0.2, images=1001, boxes=2002),
        **dict(uncertain=303, dropped=40004, estimated_precision=0.87, no_labels=None),
        "histogram": [round(30000 * 0.8**n) + 5 * n for n in range(50)],
    }
    return {
        **dict(
            pool_images=5000, images=1500, views=6, focus=45, passes=12000, copies=0, unreadable=0, unreadable_files=[]
        ),
        "screening": {"estimated_recall": 0.98, "fully_predicted": 1700},
        "classes": {name: dict(own) for name in classes},
    }


def pool(folder, classes, count, noise, extra_boxes):
    """Image n has a red label of every class with the score 0.5 + n / 100, and uncertain boxes of the first."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (480, 640, 3), np.uint8) if noise else np.full((480, 640, 3), 120, np.uint8)
    pixels[300:360, 500:580] = (0, 0, 255)
    boxes = np.array([[500, 300, 580, 360]] * len(classes) + [[400, 250, 450, 290]] * extra_boxes, float)
    labels = np.array([*range(len(classes)), *[0] * extra_boxes])
    uncertain = np.arange(len(labels)) >= len(classes)
    images = []
    for n in range(count):
        path, values = folder / f"{n}.jpg", np.where(uncertain, 0.3, 0.5 + n / 100)
        cv2.imwrite(str(path), pixels)
        images.append(LabeledImage(n, str(path), f"clips/{n}.jpg", 640, 480, boxes, labels, uncertain, values))
    return Annotations(tuple(classes), tuple(range(len(classes), 0, -1)), images)


def make_run(folder, classes=("car", "bus"), rounds=2, baseline=True, images=21, noise=False, extra_boxes=1):
    """A finished run with two teachers. Its review queue is the pool backwards."""
    pseudo = pool(folder / "images", classes, images, noise, extra_boxes)
    review = replace(pseudo, images=pseudo.images[::-1])
    numbers = range(1, rounds + 1)
    for number in numbers:
        write_coco(folder / f"round_{number}/inputs/pseudo.json", pseudo, absolute=True)
        write_coco(folder / f"round_{number}/inputs/review.json", review, absolute=True)
        write_coco(folder / f"round_{number}/review_queue.json", review)
    teachers = [stage("teacher", 1, 0.40, classes), stage("teacher", 2, 0.41, classes)]
    students = [stage("round", n, 0.5 - 0.06 / n, classes, labels_record(classes)) for n in numbers]
    twins = [stage("baseline", n, 0.44 - 0.02 / n, classes) for n in numbers if baseline]
    best, rival = (teachers + students)[-1], (teachers + twins)[-1]
    summary = {
        **dict(finished=True, classes=list(classes), ious=dict.fromkeys(classes, 0.5), notes=[]),
        "data": {"labeled": 300, "holdout": 150, "holdout_source": "val_dataloader", "test": 450},
        "planned": [own["name"] for own in teachers + students + twins],
        "stages": teachers + students + twins,
        "best": {"stage": best["name"], "scores": best["scores"], "operating": operating(classes)},
        "final": {
            **dict(stage=best["name"], images="test set", num_images=450, num_groups=18, used_for_selection=False),
            **dict(trained_on_scored_images=False, scores=scores(0.48, classes)),
            "reference": {"stage": rival["name"], "is_baseline": bool(twins), "scores": scores(0.42, classes)},
            "gain": {"gain": 0.06, "low": 0.035, "high": 0.082},
            "tags": {
                "light": {
                    "day": {"images": 400, "mAP": 0.5, "reference_mAP": 0.43},
                    "night": {"images": 50, "mAP": 0.3, "reference_mAP": 0.32},
                }
            },
        },
    }
    save(folder, summary)
    return json.loads(json.dumps(summary))


def save(folder, summary):
    write_versioned(folder / "summary.json", msgspec.convert(summary, RunSummary))


def make_awkward_run(folder, names):
    """Every text that a user can choose is one of `names`."""
    summary = make_run(folder, classes=names, images=4)
    tags = summary["final"]["tags"]
    tags[names[0]] = dict.fromkeys(names, tags["light"]["day"])
    summary["notes"] = list(names)
    summary["stages"][0].update(given=names[-1], steps=None, labeled_images=None)
    files = [{"file_name": name, "reason": f"Cannot read {name}"} for name in names]
    summary["stages"][3]["labels"].update(unreadable=len(files), unreadable_files=files)
    queue = json.loads((folder / "round_2/review_queue.json").read_bytes())
    for image, name in zip(queue["images"], names):
        image["file_name"] = name
    (folder / "round_2/review_queue.json").write_text(json.dumps(queue))
    save(folder, summary)
