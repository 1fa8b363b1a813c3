"""Writing a detector as ONNX, once the graph has been seen to give PyTorch's answer."""

from __future__ import annotations

import io
import json
import warnings
from pathlib import Path

import numpy as np
import torch

from mmssl import __version__
from mmssl.deploy.detector import Detector
from mmssl.deploy.graph import DetectorGraph
from mmssl.deploy.parity import compare, generated_image
from mmssl.errors import MmsslError
from mmssl.io.ownership import claim_output, sealed_write
from mmssl.models.loading import load_detector
from mmssl.teachers.base import View
from mmssl.teachers.pipeline import StockPipeline
from mmssl.teachers.resize import stock_input

try:
    import onnx
    import onnxruntime
except ImportError as error:
    raise MmsslError(f"Cannot import {error.name}. Run: pip install onnx onnxruntime 'ml_dtypes<0.6'") from error

OPSET = 17
_TRACED_SIZE, _COMPARED_SIZES = (256, 384), ((1080, 1920), (487, 333), (96, 128))
_OUTPUTS: dict[str, list[int | str]] = dict(
    boxes=["count", 4], scores=["count"], labels=["count"], shown=[1, 3, "rows", "columns"]
)
_SEAL_FIELD = b"\x32\x22"  # announces a doc_string of 34 bytes, which the seal then fills


def export_onnx(detector: Detector, out: Path) -> int:
    """Return the number of boxes that were compared."""
    claim_output(out, detector.inputs)
    model = load_detector(detector.cfg, detector.file).cpu()
    with detector.frame(generated_image(*_TRACED_SIZE)) as frame:
        pipeline = StockPipeline(detector.cfg, detector.classes, frame)
    proto = _traced(DetectorGraph(model, [pipeline.loader, *pipeline.steps]).eval(), frame.pixels)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session, compared = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"]), 0
    for size in _COMPARED_SIZES:
        with detector.frame(generated_image(*size)) as frame:
            compared += compare(session, model, frame.pixels, stock_input(pipeline, pipeline.load(frame), View()))
    if not compared:
        raise MmsslError(f"{detector.file} gives no box with a score of its own, so its graph cannot be checked.")
    del proto.graph.input[1], proto.graph.output[3]  # these two served only the comparison
    proto.producer_name, proto.producer_version = "mmssl", __version__
    facts = ("classes", "category_ids", "confidences")
    onnx.helper.set_model_props(proto, {name: json.dumps(getattr(detector, name)) for name in facts})
    with sealed_write(out) as file:
        file.writelines([proto.SerializeToString(), _SEAL_FIELD])
    return compared


def _traced(graph: DetectorGraph, pixels: np.ndarray) -> onnx.ModelProto:
    """With `floor` as an optional input, and with the output `shown`."""
    file, floor = io.BytesIO(), np.array([graph.floor], np.float32)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about what a trace may have fixed, which the comparison at other sizes shows
        torch.onnx.utils.export(
            graph,
            (torch.from_numpy(pixels), torch.from_numpy(floor)),
            file,
            input_names=["image", "floor"],
            output_names=list(_OUTPUTS),
            dynamic_axes=dict(image={0: "height", 1: "width"}),
            opset_version=OPSET,
        )
    proto = onnx.load_from_string(file.getvalue())
    proto.graph.initializer.append(onnx.numpy_helper.from_array(floor, "floor"))
    for output, (name, shape) in zip(proto.graph.output, _OUTPUTS.items()):
        output.CopyFrom(onnx.helper.make_tensor_value_info(name, output.type.tensor_type.elem_type, shape))
    return proto
