"""Activation checkpointing changes the memory that a step needs, and nothing else."""

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from yolo_models import NARROW, build_detector


@pytest.fixture
def process_group(tmp_path):
    distributed.init_process_group("gloo", init_method=(tmp_path / "group").as_uri(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def train(arch, with_cp, wrap=lambda model: model, mixed=False):
    """Return the summed gradients of two steps, the state after them, and the activations kept for the last."""
    torch.manual_seed(0)
    model = build_detector(arch, with_cp=with_cp, **NARROW)
    wrapped = wrap(model)
    batch = dict(bboxes_labels=torch.tensor([[1, 2, 10, 20, 50, 70.0]]), img_metas=[dict(batch_input_shape=(128, 128))])
    kept = []
    for _ in range(2):
        kept.clear()
        count_kept = torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x)
        with count_kept, torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            losses = wrapped(torch.rand(2, 3, 128, 128), batch, mode="loss")
        sum(losses.values()).backward()
    return [parameter.grad for parameter in model.parameters()], model.state_dict(), sum(kept)


@pytest.mark.parametrize(("arch", "mixed"), [("yolov4_p5", False), ("yolor_e6", False), ("yolov4_p5", True)])
def test_same_gradients_and_statistics_from_fewer_activations(arch, mixed):
    *plain, plain_kept = train(arch, with_cp=False, mixed=mixed)
    gradients, state, kept = train(arch, with_cp=True, mixed=mixed)
    torch.testing.assert_close([gradients, state], plain, rtol=0, atol=0)
    assert {count.item() for name, count in state.items() if name.endswith("num_batches_tracked")} == {2}
    assert kept < plain_kept / 4


@pytest.mark.parametrize("find_unused", [False, True])
def test_under_ddp(process_group, find_unused):
    wrapped = train("yolor_p6", True, lambda model: DistributedDataParallel(model, find_unused_parameters=find_unused))
    torch.testing.assert_close(wrapped[:2], train("yolor_p6", with_cp=False)[:2])


@pytest.mark.parametrize(("free", "checkpoints"), [(2**40, False), (2**20, True)])
def test_auto_checkpoints_only_what_does_not_fit(monkeypatch, free, checkpoints):
    monkeypatch.setattr("mmssl.models.yolo.recompute.free_memory", lambda device: free)
    backbone, passes = build_detector("yolor_p6", with_cp="auto", **NARROW).backbone, []
    backbone.stem.register_forward_pre_hook(lambda *_: passes.append(1))
    for _ in range(2):
        sum(maps.sum() for maps in backbone(torch.rand(2, 3, 64, 64))).backward()
    assert len(passes) == 2 + 1 + checkpoints
