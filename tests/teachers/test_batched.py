"""The batched path beside the stock one, and the operations that it takes. It runs on a GPU if there is one."""

import threading
from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.device import get_device
from shapes import CLASSES, draw, write_detector
from torch import nn
from torchvision import ops
from waits import count_waits
from zoo.test_zoo import enliven

from mmssl.deploy.parity import generated_image
from mmssl.io.records import Detections, PoolImage
from mmssl.labeling import ensemble
from mmssl.mmconfig.loading import load_config, scope_of
from mmssl.models import agreement, tuning
from mmssl.models.dense import is_dense
from mmssl.models.loading import build_model
from mmssl.teachers import base, batched, host, resize, speedups
from mmssl.teachers.base import Frame, Limits, TeacherSpec, View
from mmssl.teachers.mmdet import MMDetTeacher
from mmssl.teachers.pipeline import StockPipeline

VIEWS = [View(), View(0.7, True), View(128)]
LETTERBOX = """
test_pipeline[1:] = [dict(type='LetterResize', scale=(96, 96)),
    dict(type='mmdet.PackDetInputs', meta_keys=('ori_shape', 'img_shape', 'scale_factor', 'pad_param'))]
"""
RESNET = """
model['backbone'] = dict(type='mmdet.ResNet', depth=18, base_channels=8, stem_channels=8, num_stages=2, strides=(1, 2),
    dilations=(1, 1), out_indices=(1,), frozen_stages=1)
"""
MODULE = dict(num_classes=3, in_channels=[16, 16], featmap_strides=[8, 16])
POINTS = dict(type="mmdet.MlvlPointGenerator", offset=0.5, strides=[8, 16])
PLAIN = dict(num_classes=3, in_channels=16, feat_channels=32, stacked_convs=1)
ANCHORS = dict(type="mmdet.AnchorGenerator", scales=[2], ratios=[0.5, 2], strides=[8, 16])
HEADS = dict(
    yolov5=dict(
        type="YOLOv5Head",
        head_module=dict(MODULE, type="YOLOv5HeadModule", num_base_priors=2),
        prior_generator=dict(type="mmdet.YOLOAnchorGenerator", base_sizes=[[(20, 9), (9, 20)]] * 2, strides=[8, 16]),
        obj_level_weights=[1, 1],
    ),
    yolov8=dict(type="YOLOv8Head", head_module=dict(MODULE, type="YOLOv8HeadModule"), prior_generator=POINTS),
    rtmdet=dict(
        type="RTMDetHead",
        head_module=dict(MODULE, type="RTMDetSepBNHeadModule", in_channels=16, feat_channels=16),
        prior_generator=POINTS,
    ),
    fcos=dict(PLAIN, type="mmdet.FCOSHead", strides=[8, 16], regress_ranges=((0, 32), (32, 999))),
    retina=dict(PLAIN, type="mmdet.RetinaHead", anchor_generator=ANCHORS),
)


def frames(count):
    return [Frame("", draw(seed)[0]) for seed in range(count)]


def lively(tmp_path, extra="", head=None, **settings):
    """A config, and its model with random weights that give scores far apart."""
    cfg = load_config(write_detector(tmp_path / "own.py", tmp_path, extra))
    if head:
        cfg.model.bbox_head, cfg.model.neck.num_outs = ConfigDict(HEADS[head]), 2
    if head in ("fcos", "retina"):
        cfg.default_scope, cfg.model.type, cfg.model.data_preprocessor.type = "mmdet", "FCOS", "DetDataPreprocessor"
    cfg.model.test_cfg.update(settings)
    with scope_of(cfg), torch.no_grad():
        model = build_model(cfg.model).eval()
        enliven(model, lambda: model(torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))))
    return cfg, model


def teacher_of(cfg, model, file):
    torch.save(dict(model.state_dict()), file)
    return MMDetTeacher(TeacherSpec(cfg, file, CLASSES), Limits(), frames(1)[0], 4)


def trained(learnt, floor=None):
    spec = TeacherSpec(load_config(learnt / "detector.py"), learnt / "run/best.pth", CLASSES)
    return MMDetTeacher(spec, Limits(0, floor), frames(1)[0], 4)


def is_on(name, teacher):
    return name in teacher.describe().partition("off:")[0]


@pytest.mark.parametrize(
    ("head", "extra", "settings"),
    [
        ("yolov5", LETTERBOX, dict(score_thr=0.3)),
        ("yolov5", "", dict(multi_label=False, min_bbox_size=9, yolox_style=True)),
        ("yolov8", "", dict(nms=dict(type="nms", iou_threshold=0.7, class_agnostic=True))),
        ("rtmdet", "", {}),
        ("fcos", "", dict(score_thr=0.5, min_bbox_size=0)),
        ("retina", "", {}),
    ],
)
def test_a_batch_gets_the_boxes_of_test_step(head, extra, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cfg, model = lively(tmp_path, extra, head, max_per_img=30, **settings)
    images = [Frame("", cv2.resize(generated_image(side, side), (150, 100))) for side in (90, 100, 110)]
    pipeline = StockPipeline(cfg, CLASSES, images[0])
    inputs = [resize.stock_input(pipeline, pipeline.load(frame), View(1.0, True)) for frame in images]
    assert is_dense(model.to(get_device()))
    with torch.no_grad():
        pairs = zip(batched.BatchedDetector(model).queue(inputs), speedups.stock_detections(model, inputs))
    for queued, stock in pairs:
        ours = queued.detections()
        assert len(stock) > 1 and ours.labels.tolist() == stock.labels.tolist()
        assert np.allclose(ours.boxes, stock.boxes, atol=0.01) and np.allclose(ours.scores, stock.scores, atol=1e-4)


@pytest.mark.parametrize("count", [0, 2000])
def test_nms_equals_torchvisions(count):
    random = np.random.default_rng(0)
    boxes, labels = random.random((count, 4), np.float32) * 50, random.integers(0, 4, count)
    boxes[:, 2:] += boxes[:, :2]
    expected = ops.batched_nms(torch.tensor(boxes), -torch.arange(float(count)), torch.tensor(labels), 0.5).tolist()
    assert batched.suppress(boxes, labels, 0.5, count).tolist() == expected
    assert batched.suppress(boxes, labels, 0.5, 7).tolist() == expected[:7]


@pytest.mark.parametrize("view", [View(37), View(150, True), View(333, True)])
@pytest.mark.parametrize("kind", [np.uint8, np.int16])  # the second goes through floats, as bytes do on a GPU
def test_resizing_is_opencvs_within_a_grey_level(view, kind, tmp_path):
    frame = Frame("", generated_image(100, 150))
    pipeline = StockPipeline(load_config(write_detector(tmp_path / "own.py", tmp_path)), CLASSES, frame)
    resizer = resize.Resizer(pipeline, None, 32, 0, host.upload(torch.tensor([1.0, 2, 3])[:, None, None]))
    item = resizer.prepare(host.upload_image(frame.pixels.astype(kind)), view)
    width, height = item.shown_wh
    content = cv2.resize(frame.pixels, (width, height))[:, :: -1 if view.flip else 1].copy()
    expected = cv2.copyMakeBorder(content, 0, -height % 32, 0, -width % 32, cv2.BORDER_CONSTANT, value=(1, 2, 3))
    assert width == view.size and np.abs(item.pixels.permute(1, 2, 0).cpu().numpy() - expected.astype(int)).max() <= 1


def test_a_batch_waits_once_and_casts_no_weight(learnt, monkeypatch):
    for module in (agreement, tuning):
        monkeypatch.setattr(module, "half_type", lambda device: torch.bfloat16)
    teacher, other = trained(learnt), trained(learnt)
    other.predict(frames(1), VIEWS), teacher.predict(frames(1), VIEWS)
    assert is_on("precision", teacher) and is_on("batched decoding", teacher)
    for count in (1, 4):
        with count_waits() as counts:
            found = [list(views) for views in teacher.predict(frames(count), VIEWS[:2])]
        assert counts.total <= 2 and counts.weight_casts(teacher._tuned.model) == 0
        assert all(len(view) for views in found for view in views)
    with patch.object(base, "upload_image", wraps=base.upload_image) as upload, patch.object(resize, "upload_image"):
        shared = frames(3)
        teacher.predict(shared, VIEWS), other.predict(shared, VIEWS)
    assert upload.call_count == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_is_given_its_work_without_a_wait(learnt):
    teacher = trained(learnt)
    expected = [list(views) for views in teacher.predict(frames(12), VIEWS)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        torch.cuda._sleep(10**9)  # so that a result read too early would be wrong
        queued = teacher.predict(frames(12), VIEWS)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for ours, views in zip(queued, expected):
        assert all(np.allclose(a.boxes, b.boxes, atol=0.01) for a, b in zip(ours, views))


def test_a_path_that_gives_other_boxes_is_not_used(learnt, monkeypatch):
    monkeypatch.setattr(batched, "suppress", lambda boxes, labels, iou, most: np.arange(len(boxes))[:most])
    teacher = trained(learnt)
    assert not is_on("batched decoding", teacher) and len(teacher.predict(frames(1), VIEWS)[0][1])


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("shift", [0, 1])
def test_16_bits_are_judged_also_where_no_box_reaches_the_floor(shift, dense, learnt, monkeypatch):
    """The features stay as they are, and only the scores suffer."""

    @contextmanager
    def spoiling(model, chosen):
        bias = model.bbox_head.head_module.convs_pred[0].bias.data[4:]
        bias -= shift * chosen.precision
        with tuning.tuned_features(model, replace(chosen, precision=False)):
            yield
        bias += shift * chosen.precision

    monkeypatch.setattr(agreement, "tuned_features", spoiling)
    monkeypatch.setattr(agreement, "half_type", lambda device: torch.bfloat16)
    monkeypatch.setattr(speedups, "is_dense", lambda model: dense)
    teacher = trained(learnt, floor=0.9999)
    assert is_on("precision", teacher) == (not shift) and not len(teacher.predict(frames(1), [View()])[0][0])


def test_several_ranks_fold_as_much_as_one(tmp_path):
    with patch("mmyolo.models.detectors.yolo_detector.get_world_size", lambda: 4):
        _, model = lively(tmp_path, head="yolov8")
    assert not any(type(module) is nn.BatchNorm2d for module in model.modules())
    folded = tuning.fold_batch_norm(model, torch.rand(1, 3, 64, 64), with_head=True)
    assert not any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in folded.modules())


def test_teachers_share_frozen_stages_only_if_those_are_equal(tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "half_type", lambda device: None)
    cfg, model = lively(tmp_path, RESNET)
    teachers = []
    for name in ("neck", "layer2", "layer1"):
        part = model.neck if name == "neck" else getattr(model.backbone, name)
        next(part.parameters()).data *= 1.01
        teachers.append(teacher_of(cfg, model, tmp_path / f"{name}.pth"))
    shared, convolutions = frames(3), []
    for teacher in teachers:
        teacher.describe()
        with count_waits() as counts:
            found = teacher.predict(shared, VIEWS[:2])
        convolutions.append(counts.operations["convolution"])
        teacher._frozen = None
        for ours, alone in zip(found, teacher.predict(frames(3), VIEWS[:2])):
            assert all(len(a) and np.array_equal(a.boxes, b.boxes) for a, b in zip(ours, alone))
    assert convolutions[0] == convolutions[2] == convolutions[1] + 2 * 5


def test_cudnn_is_tuned_only_for_shapes_that_fill_a_batch(learnt, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    teacher, seen = trained(learnt), []
    teacher._tuned.model.neck.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.benchmark))
    teacher.predict([*frames(5), Frame("", generated_image(96, 64))], [View(128)])
    assert seen == [True, False, False] and not torch.backends.cudnn.benchmark


class Recorder:
    """The answers for a chunk can be read only once the next chunk has been queued, or the last."""

    def __init__(self, total):
        self.left, self.calls, self.gates = total, [], []

    def predict(self, chunk, views):
        self.calls.append([frame.pixels.shape[:2] for frame in chunk])
        self.left -= len(chunk)
        self.gates.append(gate := threading.Event())
        for earlier in self.gates[: -1 if self.left else None]:
            earlier.set()

        class Answers(Sequence):
            def __len__(self):
                return 1

            def __getitem__(self, index):
                assert gate.wait(20)
                return [Detections()][index]

        return [Answers() for _ in chunk]


def label(teacher, count, size_of, monkeypatch, opened=lambda number: None):
    def read(path, upright):
        opened(int(path))
        return np.zeros((*size_of(int(path)), 3), np.uint8)

    monkeypatch.setattr(ensemble, "read_image", read)
    voters, passes = [ensemble.Voter(teacher, np.array([0]), 1.0, None)], [ensemble.Pass(0, View(), 1.0)]
    images = (ensemble.ImagePredictions(PoolImage(n, str(n), str(n), {})) for n in range(count))
    done = list(ensemble.Ensemble(voters, passes, None, 1, 8, 10, None).run(images, 1))
    assert [(image.image.id, image.fresh) for image in done] == [(number, [0]) for number in range(count)]


def test_decoding_and_reading_results_overlap_the_device(monkeypatch):
    ahead = threading.Event()

    class Waiting(Recorder):
        def predict(self, chunk, views):
            assert ahead.wait(20)
            return super().predict(chunk, views)

    label(teacher := Waiting(24), 24, lambda n: (32, 32), monkeypatch, lambda n: n == 15 and ahead.set())
    assert list(map(len, teacher.calls)) == [8, 8, 8]


def test_a_rare_shape_is_batched_across_chunks_but_never_waits_long(monkeypatch):
    label(teacher := Recorder(48), 48, lambda n: (99, 32) if n == 1 else (32, 64 if n % 4 else 32), monkeypatch)
    assert [call.count((32, 32)) for call in teacher.calls] == [0, 4, 0, 4, 0, 4] and (99, 32) in teacher.calls[3]


@pytest.mark.parametrize(
    ("launcher", "threads"), [({}, 16), ({"LOCAL_WORLD_SIZE": "8"}, 6), ({"SLURM_CPUS_PER_TASK": "5"}, 5)]
)
def test_threads_follow_the_ranks_share_of_the_cores(launcher, threads, monkeypatch):
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda pid: range(48), raising=False)
    with patch.dict(host.os.environ, launcher, clear=True):
        assert host.thread_count() == threads
