"""These hold for the stand-in and for a compiled mmcv alike."""

import subprocess
import sys

import pytest
import torch
from miniature import ENV
from mmcv import ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmssl.compat import stack, torchvision_ext
from mmssl.errors import MmsslError


def test_nms():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]


def test_roi_align_and_its_gradient():
    features = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
    pooled = ops.roi_align(features, torch.tensor([[0.0, 0, 0, 2, 2]]), 1)
    pooled.sum().backward()
    assert pooled.item() == 2.5 and features.grad[0, 0, :2, :2].eq(0.25).all() and features.grad.sum() == 1


def test_focal_loss_equals_mmdetections_own():
    logits, target = torch.randn(5, 3, requires_grad=True), torch.tensor([0, 1, 2, 3, 3])
    expected = py_sigmoid_focal_loss(logits, torch.nn.functional.one_hot(target)[:, :3], reduction="none")
    loss, gradient = torch.empty(5, 3), torch.empty(5, 3)
    torchvision_ext.sigmoid_focal_loss_forward(logits.detach(), target, torch.empty(0), loss, 2.0, 0.25)
    torchvision_ext.sigmoid_focal_loss_backward(logits, target, torch.empty(0), gradient, 2.0, 0.25)
    assert torch.allclose(loss, expected) and torch.allclose(
        gradient, torch.autograd.grad(expected.sum(), logits)[0], atol=1e-6
    )


def test_other_operators_name_themselves():
    with pytest.raises(MmsslError, match=r"deform_conv_forward.*mim install"):
        torchvision_ext.deform_conv_forward()


@pytest.mark.parametrize(
    ("error", "remedy"),
    [(ImportError("No module named 'mmcv'"), r"\[lite\]"), (AssertionError("MMCV==2.1.0 is used"), "mmcv==2.0.1")],
)
def test_a_broken_stack_names_its_remedy(monkeypatch, error, remedy):
    def fail(name):
        raise error

    monkeypatch.setattr(stack.importlib, "import_module", fail)
    with pytest.raises(MmsslError, match=remedy):
        stack.check_stack()


def test_import_and_help_do_not_load_torch():
    code = "import sys, mmssl.cli.main as m\ntry: m.main(['--help'])\nfinally: print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=ENV).endswith("False\n")
