"""Time and memory of listing, storing and selecting, on generated records and detections.

python -m benchmarks.scale 100000 1000000 10000000
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from mmssl.demo.scenes import CLASSES
from mmssl.io.annotations import write_coco
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Detections
from mmssl.labeling.ensemble import Ensemble, ImagePredictions
from mmssl.labeling.pool_pass import PoolPass
from mmssl.labeling.store import PredictionStore
from mmssl.selection.thresholds import ClassThresholdFilter
from mmssl.splits.groups import Grouping

BOXES, KEPT = 10, 12_000


def write_records(file: Path, count: int) -> None:
    with open(file, "w") as out:
        out.write("[")
        out.writelines(
            f'{"," * bool(i)}{{"id":{i},"file_name":"image_{i // 10**5}/UNLABEL_{i:020d}.jpg","group":{i // 500}}}\n'
            for i in range(count)
        )
        out.write("]")


def store_detections(store: PredictionStore) -> None:
    rng = np.random.default_rng(0)
    for shard in store.pool.shards:
        corners, scores = rng.uniform(0, 900, (len(shard), BOXES, 2)), rng.beta(1, 3, (len(shard), BOXES))
        boxes, labels = np.dstack([corners, corners + 50]), rng.integers(len(CLASSES), size=scores.shape)
        images = {
            index: ImagePredictions(None, size_wh=(1920, 1080), fused=Detections(*found), dispute=(found[1][0], 0))
            for index, *found in zip(shard, boxes, scores, labels)
        }
        store.write(store.num_views, shard, images)


def measure(count: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_records(folder / "pool.json", count)
        marks = [time.process_time()]
        pool = PoolIndex.build(iter_pool(folder / "pool.json"), folder, Grouping())
        marks.append(time.process_time())
        store = PredictionStore(folder / "predictions", pool, len(CLASSES), num_views=1)
        store_detections(store)
        marks.append(time.process_time())
        nobody = Ensemble([], [], None, len(CLASSES), 1, 0, None)  # every prediction is stored already
        labels = PoolPass(nobody, store, ClassThresholdFilter(num_images=KEPT), CLASSES, tuple(range(6))).run()
        write_coco(folder / "pseudo_labels.json", labels.pseudo)
        marks.append(time.process_time())
        assert len(labels.pseudo.images) == KEPT
        disk = sum(file.stat().st_size for file in [pool.file, *store.folder.rglob("*.npz")])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    seconds = " | ".join(f"{step:.1f} s" for step in np.diff(marks))
    return f"| {count:,} | {seconds} | {peak:,.0f} MB | {disk / 2**20:,.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[100_000, 1_000_000, 10_000_000])
    print("| Images | Listing | Storing | Thresholds and selection | Peak memory | Disk |\n" + "|---:" * 6 + "|")
    for count in parser.parse_args().counts:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, count).result(), flush=True)


if __name__ == "__main__":
    main()
