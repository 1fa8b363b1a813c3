"""The seven detectors, against figures measured on their authors' code."""

import copy
import math

import pytest
import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.structures import DetDataSample
from mmengine import DefaultScope
from mmengine.optim import build_optim_wrapper
from torch import nn
from yolo_models import ARCHS, NARROW, build_detector, model_config

from mmssl.errors import MmsslError
from mmssl.registry import MODELS

every_model = pytest.mark.parametrize("arch", ARCHS)
both_families = pytest.mark.parametrize("arch", ["yolov4_p5", "yolor_e6"])

# Backbone, neck, and the head for 6 and for 80 classes.
PARAMETERS = {
    "yolov4_p5": (40_252_256, 29_971_456, 78_980, 610_300),
    "yolov4_p6": (70_420_320, 56_211_456, 124_080, 958_800),
    "yolov4_p7": (157_139_320, 128_802_560, 211_420, 1_633_700),
    "yolor_p6": (16_699_648, 20_109_824, 61_192, 460_792),
    "yolor_w6": (34_323_456, 44_900_096, 87_304, 657_400),
    "yolor_e6": (46_637_280, 68_450_880, 109_064, 821_240),
    "yolor_d6": (82_510_560, 68_450_880, 109_064, 821_240),
}
# The widen factor, the parameters, then per level the first box value and the last class value.
WIRING = {
    "yolov4_p5": (0.25, 4_425_884, [-0.50450, 0.01021, -0.33852, -0.10588, -0.40716, -0.29984]),
    "yolov4_p6": (0.25, 7_971_528, [-0.47318, -0.05909, -0.31023, -0.26299, -0.62331, -0.31884, -0.25057, -0.18153]),
    "yolov4_p7": (
        0.2,
        11_517_172,
        [-0.46887, 0.01781, -0.37277, -0.21253, -0.30933, -0.14736, -0.34844, 0.02222, 0.12036, -0.17470],
    ),
    "yolor_p6": (0.25, 2_330_440, [-0.78299, 0.02249, -0.41556, 0.11646, -0.48685, -0.05290, -0.50837, 0.31799]),
    "yolor_w6": (0.25, 4_993_224, [-0.74299, 0.00037, -0.46967, -0.06913, -0.32847, -0.12835, -0.42478, -0.18369]),
    "yolor_e6": (0.2, 4_647_592, [-0.67819, -0.03891, -0.46955, -0.02886, -0.31048, 0.00994, -1.09977, -0.07675]),
    "yolor_d6": (0.2, 6_087_848, [-0.64424, -0.02882, -0.48303, -0.02880, -0.32949, -0.01457, -0.62226, -0.11560]),
}
# Box and objectness loss.
LOSSES = {
    "yolov4_p5": (0.212217, 14.177875),
    "yolov4_p6": (0.217277, 15.159998),
    "yolov4_p7": (0.227037, 13.223482),
    **dict.fromkeys(["yolor_p6", "yolor_w6", "yolor_e6", "yolor_d6"], (0.216351, 15.160675)),
}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def build_head(arch, **settings):
    return MODELS.build({**model_config(arch).bbox_head, **settings})


def pattern(*shape):
    k = torch.arange(math.prod(shape))
    return (2 * (k * k % 10009).double() / 10009 - 1).view(shape)


@every_model
def test_parameter_counts(arch):
    with torch.device("meta"):
        model = build_detector(arch)
        parts = model.backbone, model.neck, model.bbox_head, build_head(arch, num_classes=80)
    assert tuple(map(count, parts)) == PARAMETERS[arch]


@every_model
@torch.no_grad()
def test_wiring(arch):
    widen_factor, parameters, expected = WIRING[arch]
    model = build_detector(arch, widen_factor=widen_factor).double().train()
    for name, parameter in model.named_parameters():
        if name.endswith(("0.implicit", "2.implicit")):
            parameter.fill_(0.1 if name.endswith("0.implicit") else 1.1)
        elif parameter.ndim == 4:
            parameter.copy_(pattern(*parameter.shape) / math.sqrt(parameter[0].numel()))
        else:
            parameter.fill_(name.endswith("weight"))

    classes, boxes, _ = model((pattern(2, 3, 256, 256) + 1) / 2)

    assert count(model) == parameters
    found = [value.item() for box, cls in zip(boxes, classes) for value in (box.flatten()[0], cls.flatten()[-1])]
    assert found == pytest.approx(expected, abs=1e-4)


@every_model
def test_losses_and_untouched_targets(arch):
    head = build_head(arch)
    targets = torch.tensor(
        [[0, 0, 10, 21, 31, 70], [0, 2, 101, 60, 203, 141], [0, 3, 33, 45, 478, 410], [1, 5, 250, 130, 421, 499.0]]
    )
    maps = [
        [torch.ones(2, head.num_base_priors * channels, 512 // s, 512 // s) for s in head.featmap_strides]
        for channels in (6, 4, 1)
    ]
    for _ in range(2):
        losses = head.loss_by_feat(*maps, targets, [dict(batch_input_shape=(512, 512))] * 2)
        found = [losses[name].item() for name in ("loss_bbox", "loss_obj", "loss_cls")]
        assert found == pytest.approx([*LOSSES[arch], 0.257984], rel=1e-4)


def test_class_loss_follows_the_number_of_classes():
    assert build_head("yolov4_p7", num_classes=80).loss_cls.loss_weight == pytest.approx(0.3)


@both_families
def test_every_parameter_is_in_one_optimiser_group(arch):
    model = build_detector(arch, **NARROW)
    settings = dict(
        type="OptimWrapper",
        constructor="mmyolo.YOLOv7OptimWrapperConstructor",
        optimizer=dict(type="SGD", lr=0.01, weight_decay=0.0005),
    )
    groups = build_optim_wrapper(model, settings).optimizer.param_groups
    names = {parameter: name for name, parameter in model.named_parameters()}
    decayed, plain, biases = ([names[parameter] for parameter in group["params"]] for group in groups)
    assert sorted(decayed + plain + biases) == sorted(names.values())
    assert set(plain) == {name for name in names.values() if name.endswith(("bn.weight", "implicit"))}
    assert set(biases) == {name for name in names.values() if name.endswith("bias")}
    assert [group["weight_decay"] for group in groups] == [0.0005, 0, 0]


@both_families
def test_initialisation(arch):
    model = build_detector(arch, **NARROW)
    convs = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    biases = [conv.bias.detach().clone() for conv in convs if conv.bias is not None]
    model.init_weights()
    model.init_weights()  # must not shift the biases again

    scaled = torch.cat([conv.weight.flatten() * math.sqrt(conv.weight[0].numel()) for conv in convs])
    assert scaled.abs().max() <= 1 + 1e-6
    assert scaled.std().item() == pytest.approx(3**-0.5, rel=0.02)
    assert {(bn.eps, bn.momentum) for bn in model.modules() if isinstance(bn, nn.BatchNorm2d)} == {(0.001, 0.03)}
    for conv, before, objectness in zip(convs[-len(biases) :], biases, [-6.685, -5.298, -3.912, -2.526]):
        for shift in (conv.bias - before).view(-1, 11).tolist():
            assert shift == pytest.approx([0, 0, 0, 0, objectness] + [-2.122] * 6, abs=0.003)


def test_init_cfg_is_respected():
    settings = dict(type="mmssl.CSPBackbone", arch="yolor_p6", init_cfg=dict(type="Constant", layer="Conv2d", val=2))
    backbone = MODELS.build(settings | NARROW)
    backbone.init_weights()
    assert (backbone.stage1[0].conv.weight == 2).all()


@pytest.mark.parametrize(("arch", "widen_factor"), [(arch, 0.0625) for arch in ARCHS] + [("yolor_e6", 0.11)])
def test_narrow_model_trains_and_predicts(arch, widen_factor):
    model = build_detector(arch, widen_factor=widen_factor, deepen_factor=0.1, num_classes=3)
    assert count(model) < sum(PARAMETERS[arch][:3]) * widen_factor**2
    images = torch.randint(256, (2, 3, 128, 128), dtype=torch.uint8)
    batch = dict(inputs=images, data_samples=dict(bboxes_labels=torch.tensor([[1, 2, 10, 20, 50, 70.0]])))
    sum(model(**model.data_preprocessor(batch, training=True), mode="loss").values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())

    sample = DetDataSample(metainfo=dict(ori_shape=(20, 90), scale_factor=(1, 1)))
    with torch.no_grad():  # The preprocessor pads this odd size.
        (result,) = model.eval().test_step(dict(inputs=[images[0, :, :20, :90]], data_samples=[sample]))
    assert 0 < len(result.pred_instances) <= 300
    assert result.pred_instances.labels.max() < 3


@pytest.mark.parametrize("scope", ["mmengine", "mmdet", "mmyolo"])
def test_parts_build_under_any_default_scope(scope):
    with DefaultScope.overwrite_default_scope(scope):
        for arch, activation in [("yolov4_p5", nn.Mish), ("yolor_p6", nn.SiLU)]:
            config = model_config(arch, **NARROW)
            parts = nn.ModuleList(MODELS.build(config[name]) for name in ("backbone", "neck", "bbox_head"))
            assert {type(module.activate) for module in parts.modules() if hasattr(module, "activate")} == {activation}


@both_families
@torch.no_grad()
def test_folding_bn_keeps_the_outputs(arch):
    model = build_detector(arch, **NARROW).double()
    images = torch.rand(2, 3, 128, 128, dtype=torch.float64)
    model(images)  # moves the running statistics
    folded = fuse_conv_bn(copy.deepcopy(model.eval())).to(memory_format=torch.channels_last)
    assert count(folded) < count(model)
    torch.testing.assert_close(folded(images), model(images))


def test_outputs_are_fp32_under_autocast():
    head = build_head("yolov4_p5")
    with torch.autocast("cpu", torch.bfloat16):
        outputs = head([torch.rand(1, width, 1, 1) for width in (256, 512, 1024)])
    assert {level.dtype for maps in outputs for level in maps} == {torch.float32}


def test_own_anchors_set_the_prediction_channels():
    head = build_head("yolov4_p5", anchors=[[(8, 8), (9, 20)], [(16, 16), (18, 40)], [(32, 32), (36, 80)]])
    assert head.head_module.convs_pred[0].out_channels == 22
    assert head.priors_base_sizes[2].tolist() == [[1, 1], [1.125, 2.5]]


@pytest.mark.parametrize("anchors", [[], [[(8, 8)]] * 4, [[(8, 8)], [(8, 8)], [(8, 8), (9, 9)]], [[(8, 0)]] * 3])
def test_wrong_anchors_are_refused(anchors):
    with pytest.raises(MmsslError, match="yolov4_p5 needs 3 levels"):
        build_head("yolov4_p5", anchors=anchors)


def test_wrong_arch_and_input_size_are_refused():
    with pytest.raises(MmsslError, match="Choose one of yolov4_p5"):
        MODELS.build(dict(type="mmssl.CSPNeck", arch="p8"))
    with pytest.raises(MmsslError, match=r"192x128 pixels.* 128\."):
        build_detector("yolov4_p7", **NARROW)(torch.zeros(1, 3, 128, 192))
