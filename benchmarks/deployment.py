"""A weights file on its own: `mmssl predict`, `mmssl.load` and the ONNX graph, each beside `inference_detector`."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import cv2
import torch
from mmdet.apis import inference_detector
from mmengine.dataset import Compose

import mmssl
from benchmarks.peers import share_missed, stock_detector
from benchmarks.timing import Row, agree_within, side_by_side
from benchmarks.workloads import fitting_clock
from mmssl.deploy.predicting import predict_images
from mmssl.io.records import Detections
from mmssl.teachers.base import Limits
from mmssl.teachers.speedups import detections_of


def rows(config: str, weights: Path, paths: list[str]) -> list[Row]:
    """Times are per image. Only the first row includes loading the detector, and none includes Python's imports."""
    import onnxruntime

    from mmssl.deploy.exporting import export_onnx

    detector, arrays, clock = mmssl.load(weights, config), list(map(cv2.imread, paths)), fitting_clock()
    model = stock_detector(detector.cfg, weights, Limits())
    steps = detector.cfg.test_dataloader.dataset.pipeline[1:-1]
    pipeline = Compose([dict(type="mmdet.LoadImageFromNDArray"), *steps, dict(type="mmdet.PackDetInputs")])

    def stock_arrays() -> list[Detections]:
        return [detections_of(inference_detector(model, array, pipeline)) for array in arrays]

    def beside_arrays(job: str, predict) -> Row:
        predict(arrays[0])
        ours, peer = side_by_side(lambda: list(map(predict, arrays)), stock_arrays, 1, clock)
        agreement = agree_within(share_missed(ours.result, peer.result), 0.1, "best boxes")
        return Row(job, "`inference_detector`", ours.seconds / len(paths), peer.seconds / len(paths), agreement)

    with tempfile.TemporaryDirectory() as scratch:
        out, graph = Path(scratch, "ours.json"), Path(scratch, "model.onnx")

        def stock_files() -> int:
            own, results = stock_detector(detector.cfg, weights, Limits()), []
            for number, path in enumerate(paths):
                found = detections_of(inference_detector(own, path))
                found.boxes[:, 2:] -= found.boxes[:, :2]
                boxes = zip(found.boxes.tolist(), found.scores.tolist(), found.labels.tolist())
                results += [dict(image_id=number, bbox=b, score=s, category_id=c + 1) for b, s, c in boxes]
            Path(scratch, "peer.json").write_text(json.dumps(results))
            return len(results)

        loaded = beside_arrays("`mmssl.load(...).predict` on an array", lambda array: detector.predict(array, 0))
        ours, peer = side_by_side(
            lambda: predict_images(mmssl.load(weights, config), paths, None, out, None), stock_files, 1, clock
        )
        counts = agree_within(abs(len(json.loads(out.read_bytes())) / peer.result - 1), 0.05, "relative box counts")
        export_onnx(detector, graph)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    job, seconds = f"`mmssl predict` on {len(paths)} files", (ours.seconds / len(paths), peer.seconds / len(paths))
    return [
        Row(job, "`inference_detector`, then JSON", *seconds, counts),
        loaded,
        beside_arrays(
            "The ONNX graph on an array, on the CPU",
            lambda array: Detections(*session.run(None, dict(image=cv2.cvtColor(array, cv2.COLOR_BGR2RGB)))),
        ),
    ]
