"""Views, screening and stored predictions, with a stand-in detector that finds a bright square."""

import cv2
import numpy as np
import pytest
import torch
from mmdet.models import DetDataPreprocessor
from mmengine.structures import InstanceData
from torch import nn

from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations, LabeledImage
from mmssl.labeling import ensemble
from mmssl.labeling.ensemble import Member
from mmssl.labeling.labeler import Context, RPGHook
from mmssl.mmconfig.loading import read_config
from mmssl.report.text import labelling_notes
from mmssl.teachers.mmdet import Predictor


class SquareFinder(nn.Module):
    """Its score is the square's brightness, with noise that depends on the model and the view."""

    def __init__(self, seed=0):
        super().__init__()
        self.data_preprocessor, self.weight, self.seed = DetDataPreprocessor(), nn.Parameter(torch.ones(1)), seed

    def extract_feat(self, images):
        return (images,)

    def test_step(self, data):
        for pixels, sample in zip(data["inputs"], data["data_samples"]):
            ys, xs = torch.where((pixels[2] > 127) & (pixels[1] < 50))
            box = torch.tensor([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]).float()
            brightness = int(pixels[0, ys[len(ys) // 2], xs.median()])
            noise = np.random.default_rng([self.seed, brightness, len(xs)]).normal(0, 0.02)
            sample.pred_instances = InstanceData(
                bboxes=box, scores=torch.tensor([brightness / 300 + noise]).clamp(0.02, 1), labels=torch.tensor([0])
            )
        return data["data_samples"]


def square(brightness, size_hw=(60, 100)):
    image = np.zeros((*size_hw, 3), np.uint8)
    image[10:30, 20:50] = brightness, 0, 255
    return image


@pytest.mark.parametrize(
    ("name", "size_hw", "shapes"),
    [
        ("mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py", (60, 100), [(192, 320), (384, 640), (480, 800)]),
        ("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py", (100, 70), [(288, 192), (1152, 800), (1440, 1024)]),
        ("mmdet::ssd/ssd300_coco.py", (60, 100), [(320, 320), (320, 320), (384, 384)]),
    ],
)
def test_every_size_is_really_used_and_maps_back(name, size_hw, shapes):
    predictor = Predictor(read_config(name), SquareFinder())
    inputs = [
        predictor.geometry.prepare(square(200, size_hw), *view) for view in ((320, False), (1.0, True), (1.25, False))
    ]
    assert [tuple(item.pixels.shape[:2]) for item in inputs] == shapes and len(
        {item.content_wh for item in inputs}
    ) == 3
    for found in predictor.predict(inputs, 2):
        assert found.boxes[0] == pytest.approx([20, 10, 50, 30], abs=0.5)


def test_a_reduced_view_is_padded_to_what_the_network_needs():
    model = SquareFinder()
    model.extract_feat = lambda images: (nn.functional.max_pool2d(images, 100),)
    predictor = Predictor(read_config("mmssl::demo/detector.py"), model)
    item = predictor.geometry.prepare(square(200), 0.5, True)
    assert (item.content_wh, item.pixels.shape[:2]) == ((96, 58), (128, 128))
    assert predictor.predict([item], 1)[0].boxes[0] == pytest.approx([20, 10, 50, 30], abs=0.6)


def test_screening_saves_passes_and_changes_no_label(tmp_path, monkeypatch):
    (tmp_path / "pool").mkdir()
    for number, brightness in enumerate(np.random.default_rng(0).integers(0, 256, 500)):
        cv2.imwrite(str(tmp_path / f"pool/{number:03d}.png"), square(brightness))
    (tmp_path / "pool/broken.png").touch()
    decoded, read_image = [], ensemble.read_image
    monkeypatch.setattr(ensemble, "read_image", lambda path: decoded.append(path) or read_image(path))
    monkeypatch.setattr(ensemble, "load_detector", lambda cfg, seed, **limits: SquareFinder(seed))
    members = [Member(read_config("mmssl::demo/detector.py"), seed, str(seed)) for seed in range(3)]
    context = Context(PoolIndex.build(iter_pool(tmp_path / "pool"), tmp_path / "index"), ("square",), (1,))

    def label(screen):
        rpg = RPGHook(sizes=(64, 80, 96), filter=dict(image_share=0.075), screen=screen)
        labels = rpg.label(members, context, tmp_path / str(screen))
        return {
            image.id: (image.boxes.tolist(), image.scores.tolist()) for image in labels.pseudo.images
        }, labels.record

    exhaustive, record = label(screen=False)
    assert (len(exhaustive), record["passes"], len(decoded)) == (38, 500 * 9, 501)
    screened, record = label(screen=True)
    assert len(screened.keys() & exhaustive.keys()) >= 0.95 * 38 and record["passes"] < 0.45 * 500 * 9
    assert all(screened[image] == exhaustive[image] for image in screened.keys() & exhaustive.keys())
    assert record["unreadable"] == 1 and "broken.png" in "".join(labelling_notes(record))
    decoded.clear()
    assert label(screen=True)[0] == screened and not decoded


class NearSighted(SquareFinder):
    """Finds the square only where it looks 16 to 64 pixels across. Otherwise it is as sure of a wrong place."""

    def test_step(self, data):
        for sample in super().test_step(data):
            box = sample.pred_instances.bboxes
            blind = not 16 <= (box[0, 2:] - box[0, :2]).prod().sqrt() <= 64
            sample.pred_instances = InstanceData(
                bboxes=box + blind * (box[0, 2] - box[0, 0]), scores=torch.tensor([0.9]), labels=torch.tensor([0])
            )
        return data["data_samples"]


def test_the_holdout_finds_the_focus_and_given_weights_win(tmp_path, monkeypatch):
    images = []
    for number, side in enumerate([12, 14, 30, 40, 70, 80]):
        image, path = np.zeros((192, 192, 3), np.uint8), str(tmp_path / f"{number}.png")
        image[:side, :side] = 200, 0, 255
        cv2.imwrite(path, image)
        box = np.array([[0, 0, side, side]], float)
        images.append(LabeledImage(number, path, path, 192, 192, box, np.array([0]), np.array([False])))
    holdout = Annotations(("square",), (1,), images)
    monkeypatch.setattr(ensemble, "load_detector", lambda *arguments, **limits: NearSighted())
    members = [Member(read_config("mmssl::demo/detector.py"), "", "")]
    pool = PoolIndex.build(iter_pool([image.path for image in images]), tmp_path / "index")

    def label(**settings):
        rpg = RPGHook(flip=False, filter=dict(box_thresholds=0.45, uncertain_thresholds=False), **settings)
        labels = rpg.label(members, Context(pool, ("square",), (1,), holdout=holdout), tmp_path / "predictions")
        return labels.record, [image.boxes[0, 0] < 1 for image in labels.pseudo.images]

    record, right = label()
    assert 16 <= record["focus"] <= 64 and right == [True] * 6
    record, right = label(size_weights=(1, 2, 3, 2, 1))
    assert record["focus"] is None and sum(right) == 2
