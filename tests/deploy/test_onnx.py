import json
import os

import cv2
import numpy as np
import pytest
import torch
from miniature import mmssl
from mmdet.apis import inference_detector, init_detector
from shapes import CLASSES, TWO_STAGE, draw, write_detector
from yolo_models import ARCHS, model_config
from zoo.families import FAMILIES
from zoo.shrinking import shrunk
from zoo.test_zoo import enliven

from mmssl.deploy import graph, preprocessing
from mmssl.deploy.parity import generated_image
from mmssl.mmconfig.loading import copy_config, load_config
from mmssl.mmconfig.model import head_classes, skip_pretrained
from mmssl.run.weights import export_weights
from mmssl.teachers.base import TeacherSpec

onnxruntime = pytest.importorskip("onnxruntime")

FEW = ("yolor_p6", "mmyolo-rtmdet", "mmdet-rtmdet")
ALL = (*ARCHS, "demo", "roads", "mmyolo-yolov5", "mmyolo-yolov8", "mmyolo-rtmdet", "mmdet-rtmdet")


def config_of(name, shapes, folder):
    if name in FAMILIES:
        return load_config(shrunk(FAMILIES[name], shapes, folder))
    cfg = load_config(f"mmssl::{'roads' if name in ARCHS else name}/detector.py", dict(input_size=256))
    if name in ARCHS:
        cfg.model = model_config(name, widen_factor=0.0625, deepen_factor=0.05)
    skip_pretrained(cfg.model)
    return cfg


def lively(cfg, folder):
    """The stock detector, and its weights as a stage would write them."""
    model = init_detector(copy_config(cfg), None, "random", "cpu")
    enliven(model, lambda: inference_detector(model, generated_image(300, 300)))
    for name, weight in model.named_parameters():
        weight.data *= 0.02 if "rtm_cls" in name else 1  # or its scores are all 1
    torch.save(dict(model.state_dict()), folder / "raw.pth")
    spec = TeacherSpec(cfg, None, tuple(map(str, range(head_classes(cfg)))))
    return model, export_weights(spec, [folder / "raw.pth"], folder / "lively.pth").checkpoint


def share_found(session, model, bgr):
    """Of the stock detector's ten best boxes within the image."""
    boxes, scores, labels = session.run(None, dict(image=bgr[..., ::-1].copy()))
    stock = inference_detector(model, bgr).pred_instances.numpy()
    stock.bboxes = stock.bboxes.clip(0, bgr.shape[1::-1] * 2)
    stock = stock[np.flatnonzero((stock.bboxes[:, 2:] > stock.bboxes[:, :2]).all(1))[:10]]
    near = np.abs(stock.bboxes[:, None] - boxes).max(2) < 0.01 * max(bgr.shape)
    alike = (stock.labels[:, None] == labels) & (np.abs(stock.scores[:, None] - scores) < 0.02)
    return (near & alike).any(1).mean()


@pytest.mark.parametrize("name", ALL if os.environ.get("MMSSL_ZOO") else FEW)
def test_each_family_gives_the_stock_answer_at_other_sizes(name, shapes, tmp_path):
    model, weights = lively(config_of(name, shapes, tmp_path), tmp_path)
    mmssl("export", weights, "--out", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    side = 128 if name in FAMILIES else 256  # random weights answer to one grey level, and these sizes resize exactly
    shares = [share_found(session, model, generated_image(*size)) for size in ((side, 77), (150, 2 * side))]
    assert min(shares) >= 0.9, shares


def test_a_trained_detector_and_its_file(converged):
    for _ in range(2):  # our own output may be replaced
        mmssl("export", converged / "run/best.pth", "--out", out := converged / "model.onnx")
    session = onnxruntime.InferenceSession(out)
    assert [(one.name, one.type, one.shape) for one in session.get_inputs()] == [
        ("image", "tensor(uint8)", ["height", "width", 3])
    ]
    assert [one.name for one in session.get_outputs()] == ["boxes", "scores", "labels"]
    facts = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    stored = json.loads(torch.load(converged / "run/best.pth", weights_only=True)["meta"]["deploy"])
    assert facts == dict(classes=list(CLASSES), category_ids=[1, 2, 3], confidences=stored["confidences"])

    image, rows = draw(5)
    boxes, _, labels = session.run(None, dict(image=cv2.resize(image, (960, 640))[..., ::-1].copy()))
    for label, x, y, width, height in rows:
        assert np.abs(boxes[:2][labels[:2] == label] / 10 - [x, y, x + width, y + height]).max(1).min() < 6
    assert session.run(None, dict(image=np.full((64, 96, 3), 114, np.uint8)))[1].max(initial=0) < 0.1

    out.write_bytes(b"mine")
    with pytest.raises(SystemExit, match="did not write it"):
        mmssl("export", converged / "run/best.pth", "--out", out)
    assert out.read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("module", "name", "spoil", "message"),
    [(preprocessing, "_between", lambda v: v * 0.97, "resizes"), (graph, "_clipped", lambda v: v + 9, "share only")],
)
def test_a_graph_that_disagrees_leaves_no_file(module, name, spoil, message, learnt, monkeypatch):
    sound = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: spoil(sound(*arguments)))
    with pytest.raises(SystemExit, match=message):
        mmssl("export", learnt / "run/best.pth", "--out", learnt / "out/model.onnx")
    assert not (learnt / "out").exists()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (TWO_STAGE, "FasterRCNN cannot be exported"),
        ("model['test_cfg']['nms']['max_num'] = 5", "Only plain NMS"),
        ("test_pipeline[1]['interpolation'] = 'bicubic'", "Resize with interpolation='bicubic'"),
    ],
    ids=["detector", "nms", "pipeline"],
)
def test_others_are_refused(extra, message, shapes, tmp_path):
    _, weights = lively(load_config(write_detector(tmp_path / "detector.py", shapes, extra)), tmp_path)
    with pytest.raises(SystemExit, match=message):
        mmssl("export", weights, "--out", tmp_path / "model.onnx")
