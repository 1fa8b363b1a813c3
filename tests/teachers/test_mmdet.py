"""An MMDetection detector's views, beside `inference_detector`."""

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmdet.models import DetDataPreprocessor
from mmengine.device import get_device
from mmengine.structures import InstanceData
from shapes import CLASSES, write_detector
from torch import nn

from mmssl.io.images import read_image
from mmssl.mmconfig.loading import load_config, read_config
from mmssl.teachers import mmdet
from mmssl.teachers.base import Frame, Limits, TeacherSpec, View

PACK = "dict(type='mmdet.PackDetInputs', meta_keys=('ori_shape', 'img_shape', 'scale_factor', 'pad_param'))"


@pytest.mark.parametrize(
    ("steps", "ours"),
    [
        ("dict(type='mmdet.FixShapeResize', width=96, height=96, keep_ratio=False)", True),
        ("dict(type='mmdet.Resize', scale_factor=0.5)", True),
        ("dict(type='mmdet.ResizeShortestEdge', scale=64, max_size=200)", True),
        (
            "dict(type='YOLOv5KeepRatioResize', scale=(96, 96)), dict(type='LetterResize', scale=(96, 96))",
            True,
        ),
        ("dict(type='mmdet.Resize', scale=(96, 64)), dict(type='mmdet.Invert', prob=1.0)", True),
        ("dict(type='mmdet.Resize', scale=(96, 64)), dict(type='CenterCrop', crop_size=(64, 64))", False),
    ],
)
def test_the_test_size_is_the_stock_pipelines_and_other_views_show_the_same(converged, steps, ours):
    cfg = load_config(
        write_detector(converged / "own.py", converged / "data", f"test_pipeline[1:] = [{steps}, {PACK}]")
    )
    path, weights = str(converged / "large.png"), converged / "run/best.pth"
    image = cv2.resize(cv2.imread(str(converged / "data/pool/pool_01.jpg")), (192, 128))
    cv2.imwrite(path, 255 - image if "Invert" in steps else image)
    stock = inference_detector(init_detector(cfg, str(weights), palette="random", device="cpu"), path).pred_instances[0]
    frame = Frame(path, read_image(path))
    teacher = mmdet.MMDetTeacher(TeacherSpec(cfg, weights, CLASSES), Limits(), frame, 8)
    assert ("our resizing" not in teacher.describe().partition("off:")[2]) == ours and stock.scores > 0.1

    for found, room in zip(teacher.predict([frame], [View(), View(1.01)])[0], (0.6, 8)):
        rows = (np.abs(found.boxes - stock.bboxes.numpy()).max(1) < room) & (found.labels == int(stock.labels))
        assert found.scores[rows].max() == pytest.approx(float(stock.scores), abs=0.02 if room < 1 else 0.3)


class SquareFinder(nn.Module):
    def __init__(self, least_side=1, reuse=False):
        super().__init__()
        self.data_preprocessor, self.conv, self.norm = DetDataPreprocessor(), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        self.least_side, self.reuse, self.shapes = least_side, reuse, []
        nn.init.constant_(self.norm.running_mean, 300)

    def extract_feat(self, images):
        convolved = self.conv(nn.functional.max_pool2d(images, self.least_side))
        return (self.norm(convolved) + self.reuse * convolved,)

    def test_step(self, data):
        self.extract_feat(torch.stack(data["inputs"]).to(self.conv.weight.device).float())
        for pixels, sample in zip(data["inputs"], data["data_samples"]):
            self.shapes.append(tuple(pixels.shape[1:]))
            ys, xs = torch.where((pixels[2] > 127) & (pixels[1] < 50))
            box = torch.tensor([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]) / torch.tensor(
                sample.scale_factor * 2
            )
            sample.pred_instances = InstanceData(bboxes=box, scores=torch.ones(1), labels=torch.tensor([0]))
        return data["data_samples"]


def finder(name, size_hw, monkeypatch, tmp_path, **options):
    image = np.zeros((*size_hw, 3), np.uint8)
    image[10:30, 20:50] = 200, 0, 255
    (tmp_path / "weights").touch()
    model = SquareFinder(**options).to(get_device()).eval()  # where our resizing puts its images
    monkeypatch.setattr(mmdet, "load_detector", lambda *arguments, **limits: model)
    frame = Frame("", image)
    return mmdet.MMDetTeacher(
        TeacherSpec(read_config(name), tmp_path / "weights", ("square",)), Limits(), frame, 2
    ), frame


@pytest.mark.parametrize(
    ("name", "size_hw", "least_side", "shapes"),
    [
        (
            "mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py",
            (60, 100),
            1,
            [(192, 320), (384, 640), (480, 800)],
        ),
        ("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py", (100, 70), 1, [(320, 224), (1152, 800), (1440, 1024)]),
        ("mmdet::ssd/ssd300_coco.py", (60, 100), 1, [(320, 320), (320, 320), (384, 384)]),
        ("mmssl::demo/detector.py", (60, 100), 128, [(192, 320), (128, 192), (160, 256)]),
    ],
)
def test_every_size_is_really_used_and_maps_back(name, size_hw, least_side, shapes, monkeypatch, tmp_path):
    teacher, frame = finder(name, size_hw, monkeypatch, tmp_path, least_side=least_side)
    for found in teacher.predict([frame], [View(320), View(1.0, True), View(1.25)])[0]:
        assert found.boxes[0] == pytest.approx([20, 10, 50, 30], abs=0.6)
    teacher.predict([frame], [View(0.25)])
    assert teacher._tuned.model.shapes[-4:-1] == shapes and min(teacher._tuned.model.shapes[-1]) >= least_side


@pytest.mark.parametrize("reuse", [False, True])
def test_a_convolution_whose_output_is_reused_is_not_folded(reuse, monkeypatch, tmp_path):
    teacher, _ = finder("mmssl::demo/detector.py", (60, 100), monkeypatch, tmp_path, reuse=reuse)
    assert ("folding" in teacher.describe().partition("off:")[2]) == reuse
