import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from mmssl.mmconfig.loading import CONFIGS, read_config
from mmssl.models.loading import build_model
from mmssl.models.uncertain import describe_support, sparing_uncertain_boxes

CERTAIN, UNCERTAIN = [8.0, 8, 48, 48], [72.0, 72, 120, 120]


def build(name):
    cfg = read_config(name)
    init_default_scope(cfg.get("default_scope", "mmyolo"))
    if cfg.model.backbone.get("depth"):
        cfg.model.backbone.update(depth=18, base_channels=8, stem_channels=8)
        cfg.model.neck.in_channels = [8, 16, 32, 64]
    if "widen_factor" in cfg.model.backbone and "arch" in cfg.model.bbox_head:
        for part in ("backbone", "neck", "bbox_head"):
            cfg.model[part].widen_factor = 0.0625
    return build_model(cfg.model).train()


def batch(model, rows):
    rows, meta = torch.tensor(rows), dict(img_shape=(128, 128), pad_shape=(128, 128), batch_input_shape=(128, 128))
    if type(model).__name__ == "YOLODetector":
        return dict(bboxes_labels=rows, img_metas=[meta] * 2)
    own = [rows[rows[:, 0] == image] for image in (0, 1)]
    return [
        DetDataSample(metainfo=meta, gt_instances=InstanceData(bboxes=r[:, 2:], labels=r[:, 1].long())) for r in own
    ]


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        (CONFIGS / "_base_/models/yolor_p6.py", 6),
        ("mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py", 80),
        ("mmyolo::yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py", 80),
        ("mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py", 80),
        ("mmyolo::yolox/yolox_nano_fast_8xb8-300e_coco.py", 80),
        ("mmyolo::rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py", 80),
        ("mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", 80),
    ],
    ids=lambda value: str(value).rpartition("/")[2][:9],
)
def test_dense_heads_get_no_gradient_inside_uncertain_boxes(name, classes):
    model, maps = build(name), []

    def keep_finest_maps(head, inputs, outputs):
        maps.extend(levels[0] for levels in outputs if levels[0].shape[-2:] == (16, 16))
        for output in maps:
            output.retain_grad()

    model.bbox_head.register_forward_hook(keep_finest_maps)
    with sparing_uncertain_boxes(model, classes):
        losses = model.loss(torch.rand(2, 3, 128, 128), batch(model, [[0, 1, *CERTAIN], [0, classes + 2, *UNCERTAIN]]))
    model.parse_losses(losses)[0].backward()
    touched = sum(output.grad.abs().sum(1) for output in maps if output.grad is not None) > 0
    assert not touched[0, 9:15, 9:15].any()
    assert touched[0, 1:6, 1:6].all() and touched[0, 10:, :6].all() and touched[1].all()


def test_a_certain_box_inside_an_uncertain_one_still_learns():
    model = build(CONFIGS / "demo/detector.py")
    images, losses = torch.rand(2, 3, 128, 128), []
    for extra in ([], [[0, 6 + 2, 0, 0, 128, 128]]):
        with sparing_uncertain_boxes(model, 6):
            loss = model.loss(images, batch(model, [[0, 1, *CERTAIN], *extra]))["loss_bbox"]
        losses.append(torch.autograd.grad(loss, model.bbox_head.head_module.convs_pred[0].weight)[0])
    assert losses[0].abs().sum() > 0 and torch.allclose(*losses)


def test_a_two_stage_head_samples_no_proposal_inside_uncertain_boxes(monkeypatch):
    model, sampled = build("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"), []
    monkeypatch.setattr(model.roi_head, "bbox_loss", lambda x, results: sampled.extend(results) or dict(loss_bbox={}))
    with sparing_uncertain_boxes(model, 80):
        model.loss(torch.rand(2, 3, 128, 128), batch(model, [[0, 1, *CERTAIN], [0, 82, *UNCERTAIN]]))

    def inside(boxes):
        return ((boxes[:, :2] >= 72) & (boxes[:, 2:] <= 120)).all(1).sum()

    assert inside(sampled[0].neg_priors) == 0 < inside(sampled[1].neg_priors)
    assert set(sampled[0].pos_gt_labels.tolist()) == {1}
    assert "RPNHead gets no gradient" in describe_support(model) and "RoIHead ignores" in describe_support(model)
