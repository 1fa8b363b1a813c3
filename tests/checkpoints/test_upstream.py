import argparse
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import upstream_models
from mmengine import DictAction
from torch import nn
from yolo_models import build_detector

from mmssl.cli import convert
from mmssl.errors import MmsslError
from mmssl.models.yolo.convert import UpstreamModel, convert_checkpoint
from mmssl.models.yolo.variants import VARIANTS

CLASSES = ["car", "bus", "tram"]


def make(arch="yolor_p6", divisor=8, anchors=None):
    return upstream_models.Model(arch, divisor, anchors or VARIANTS[arch].anchors, CLASSES)


def run_command(folder):
    parser = argparse.ArgumentParser()
    convert.add_arguments(parser)
    convert.run(parser.parse_args([str(folder / "in.pt"), "--out", str(folder / "out.pth")]))


@pytest.mark.parametrize(
    ("arch", "divisor", "entries", "dtype", "zipped"),
    [
        ("yolov4_p5", 4, 943, torch.float16, False),
        ("yolov4_p6", 4, 1186, torch.float32, False),
        ("yolov4_p7", 5, 1429, torch.float16, True),
        ("yolor_p6", 8, 864, torch.float16, True),
        ("yolor_w6", 8, 864, torch.float32, True),
        ("yolor_e6", 10, 960, torch.float16, False),
        ("yolor_d6", 10, 1248, torch.float16, True),
    ],
)
@torch.no_grad()
def test_converted_model_gives_the_same_outputs(tmp_path, arch, divisor, entries, dtype, zipped):
    torch.manual_seed(0)
    theirs, images = make(arch, divisor), torch.rand(2, 3, 128, 128)
    assert len(theirs.state_dict()) == entries
    for bn in theirs.modules():
        if isinstance(bn, nn.BatchNorm2d):
            bn.weight.uniform_(0.5, 1.0), bn.bias.uniform_(-0.5, 0.5)
            bn.momentum = 0.5
    theirs(images)  # Each BN now has statistics of its own.
    upstream_models.save(tmp_path / "in.pt", theirs.to(dtype), zipped, best_fitness=np.array([0.5]))

    assert convert_checkpoint(tmp_path / "in.pt", tmp_path / "out.pth") == UpstreamModel(arch, 3, 1 / divisor, None)

    checkpoint = torch.load(tmp_path / "out.pth", weights_only=True)
    assert checkpoint["meta"]["dataset_meta"] == dict(classes=tuple(CLASSES))
    assert {value.dtype for value in checkpoint["state_dict"].values()} == {torch.float32, torch.int64}
    ours = build_detector(arch, widen_factor=1 / divisor, num_classes=3)
    ours.load_state_dict(checkpoint["state_dict"])
    expected = theirs.double().eval()(images.double())
    for raw, classes, boxes, objectness in zip(expected, *ours.double().eval()(images.double()), strict=True):
        per_anchor = [maps.unflatten(1, (objectness.shape[1], -1)) for maps in (boxes, objectness, classes)]
        torch.testing.assert_close(torch.cat(per_anchor, 2).flatten(1, 2), raw, rtol=0, atol=1e-11)


def test_command_prints_refitted_anchors_as_a_working_option(tmp_path, capsys):
    anchors = [[(10.5 * 2**level, 12.25), (30, 7)] for level in range(4)]
    upstream_models.save(tmp_path / "in.pt", make(anchors=anchors).half())
    run_command(tmp_path)
    printed = capsys.readouterr().out
    assert "yolor_p6.py, with 3 classes" in printed and "widen_factor=0.125" in printed and "refitted" in printed

    parser = argparse.ArgumentParser()
    parser.add_argument("--cfg-options", nargs="+", action=DictAction)
    option = parser.parse_args(shlex.split(printed.splitlines()[-1])).cfg_options["model.bbox_head.anchors"]
    model = build_detector("yolor_p6", widen_factor=0.125, num_classes=3, anchors=option)
    model.load_state_dict(torch.load(tmp_path / "out.pth", weights_only=True)["state_dict"])
    assert model.bbox_head.prior_generator.base_sizes == anchors


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_the_model_does_not_run(tmp_path, capsys, zipped):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "marker",)

    model = make()
    model.yaml = Payload()
    upstream_models.save(tmp_path / "in.pt", model, zipped)
    run_command(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.pt", "out.pth"]
    assert "refitted" not in capsys.readouterr().out


def altered(change):
    model = make()
    change(model.model)
    return model


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: None, "no weights under the key 'model'"),
        (lambda: {"module_list.1.Conv2d.weight": torch.ones(1)}, r"darknet-style model, like yolor_p6\.pt"),
        (lambda: nn.Linear(1, 1), "another network"),
        (
            lambda: altered(lambda layers: delattr(layers[1], "bn")),
            r"closest to yolor_p6, but differs in 5 of its tensors: model\.1\.bn\.weight is absent in the file",
        ),
        (
            lambda: altered(lambda layers: setattr(layers[12], "cv8", nn.Conv2d(2, 4, 1, bias=False))),
            r"model\.12\.cv8\.weight is \(4, 2, 1, 1\) in the file and absent in the model",
        ),
    ],
    ids=["no model", "darknet", "foreign", "missing tensors", "extra tensor"],
)
def test_other_models_are_refused(tmp_path, content, message):
    upstream_models.save(tmp_path / "in.pt", content())
    with pytest.raises(MmsslError, match=message):
        run_command(tmp_path)
    assert not (tmp_path / "out.pth").exists()


def test_source_is_not_overwritten(tmp_path):
    with pytest.raises(MmsslError, match="would overwrite"):
        convert_checkpoint(tmp_path / "in.pt", tmp_path / "in.pt")
