"""The review folder, through the libraries behind CVAT and Label Studio. `make test-labelling-tools` runs this.

They would replace packages of the stack, so they have an environment of their own.
"""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from shapes import CLASSES

from mmssl.io.annotations import read_annotations
from mmssl.io.layouts import find_splits
from mmssl.io.review import write_review

TOOLS = os.environ.get("MMSSL_LABELLING_TOOLS")
pytestmark = pytest.mark.skipif(not TOOLS, reason="MMSSL_LABELLING_TOOLS names no environment")

THROUGH_DATUMARO = """
import sys, datumaro
dataset = datumaro.Dataset.import_from(sys.argv[1], "coco_instances")
for name in ("coco_instances", "yolo", "voc"):
    dataset.export(f"{sys.argv[2]}/{name}", name, save_media=True)
"""


def run(program, *arguments):
    done = subprocess.run([Path(TOOLS, "bin", program), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def queue(shapes, tmp_path):
    """With a category 0 and uncertain boxes, which importers would lose."""
    pool = read_annotations(shapes / "pool.json", shapes / "pool")
    images = [replace(image, ignore=np.array([False, True]), scores=np.array([0.9, 0.3])) for image in pool.images]
    queue = replace(pool, category_ids=(0, 1, 2), images=images[:11:-1])
    write_review(tmp_path / "review", queue)
    return queue


def same_boxes(names, boxes, image):
    order = np.argsort(np.array(boxes)[:, 0])
    return [names[n] for n in order] == [CLASSES[n] for n in image.labels] and np.allclose(
        np.array(boxes)[order], image.boxes, atol=0.01
    )


def test_datumaro_reads_it_and_we_read_what_it_exports(queue, tmp_path):
    run("python", "-c", THROUGH_DATUMARO, tmp_path / "review", tmp_path)
    for name in ("coco_instances", "yolo", "voc"):
        own = find_splits(tmp_path / name, tmp_path)["train"]
        back = read_annotations(own.file, own.image_dir, CLASSES, own.split, check_images=True)
        for ours, theirs in zip(queue.images, sorted(back.images, key=lambda image: image.path), strict=True):
            assert theirs.path.endswith(ours.file_name) and not theirs.ignore.any()
            assert same_boxes([CLASSES[n] for n in theirs.labels], theirs.boxes, ours)


def test_label_studio_makes_its_tasks_in_rank_order(queue, tmp_path):
    file = tmp_path / "review/annotations/instances_train.json"
    run("label-studio-converter", "import", "coco", "-i", file, "-o", tmp_path / "tasks.json")
    for ours, task in zip(queue.images, json.loads((tmp_path / "tasks.json").read_text()), strict=True):
        values = [box["value"] for box in task["annotations"][0]["result"]]
        percent = [[v["x"], v["y"], v["x"] + v["width"], v["y"] + v["height"]] for v in values]
        assert task["data"]["image"].endswith(ours.file_name)
        assert same_boxes([v["rectanglelabels"][0] for v in values], np.multiply(percent, [0.96, 0.64] * 2), ours)
