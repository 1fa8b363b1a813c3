"""The loss in fixed shapes, against MMYOLO's."""

import pytest
import torch
from mmengine import DefaultScope
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from yolo_models import NARROW, model_config

from mmssl.mmconfig.loading import CONFIGS, read_config
from mmssl.models.yolo_loss import has_yolov5_loss, yolov5_loss

METAS = [dict(batch_input_shape=(128, 256))] * 2
# Centres on a cell's corner and at the image's edge, two boxes in one cell, and boxes that no anchor fits.
AWKWARD = [[48, 48, 80, 80], [0, 0, 12, 14], [240, 110, 256, 128], [50, 49, 81, 80], [9, 9, 9, 9], [0, 60, 256, 61]]


def build_head(name, **settings):
    cfg = read_config(CONFIGS / name).model if "/" in name else model_config(name, **NARROW)
    with DefaultScope.overwrite_default_scope("mmyolo"):
        return MODELS.build(dict(cfg.bbox_head, **settings))


def random_maps(head, device="cpu"):
    return [
        [
            torch.randn(2, head.num_base_priors * depth, 128 // stride, 256 // stride, device=device).requires_grad_()
            for stride in head.featmap_strides
        ]
        for depth in (head.num_classes, 4, 1)
    ]


def random_rows(count, classes):
    centres, halves = torch.rand(count, 2) * torch.tensor([256, 128]), 2 ** (torch.rand(count, 2) * 6)
    boxes = torch.cat([torch.tensor(AWKWARD), torch.cat([centres - halves, centres + halves], 1)])[:count]
    return torch.column_stack([torch.arange(count) * 2 // max(count, 1), torch.randint(classes, (count,)), boxes])


@pytest.mark.parametrize("count", [0, 1, 80])
@pytest.mark.parametrize(
    ("name", "settings"), [("roads/detector.py", {}), ("yolov4_p7", {}), ("yolor_p6", dict(num_classes=1))]
)
def test_losses_and_gradients_are_the_stock_ones(name, settings, count):
    torch.manual_seed(count)
    head = build_head(name, **settings)
    maps, rows = random_maps(head), random_rows(count, head.num_classes)
    listed = [
        InstanceData(bboxes=own[:, 2:], labels=own[:, 1].long()) for own in (rows[rows[:, 0] == i] for i in (0, 1))
    ]

    def with_gradients(losses):
        return losses, torch.autograd.grad(sum(losses.values()), [level for kind in maps for level in kind])

    stock = with_gradients(head.loss_by_feat(*maps, rows.clone(), METAS))
    assert has_yolov5_loss(head)
    for boxes in (rows.clone(), listed):
        torch.testing.assert_close(with_gradients(yolov5_loss(head, *maps, boxes, METAS)), stock, rtol=1e-4, atol=1e-7)


def test_no_shape_depends_on_the_data():
    head = build_head("roads/detector.py").to("meta")
    maps = random_maps(head, "meta")
    sum(yolov5_loss(head, *maps, torch.empty(9, 6, device="meta"), METAS).values()).backward()
    assert all(level.grad.shape == level.shape for kind in maps for level in kind)


@pytest.mark.parametrize(
    "settings",
    [dict(type="YOLOv7Head"), dict(ignore_iof_thr=0.5), dict(loss_cls=dict(type="mmdet.FocalLoss"))],
    ids=str,
)
def test_other_losses_are_left_alone(settings):
    assert not has_yolov5_loss(build_head("roads/detector.py", **settings))
