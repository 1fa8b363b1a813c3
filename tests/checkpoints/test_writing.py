import errno
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import ConfigDict
from mmengine.optim import MultiStepLR, OneCycleLR

from mmssl.checkpoints.writing import write_checkpoint
from mmssl.errors import MmsslError
from mmssl.io import atomic


def round_trip(folder, checkpoint):
    write_checkpoint(folder / "a.pth", checkpoint)
    return torch.load(folder / "a.pth", weights_only=True)


def test_values_become_plain(tmp_path):
    values = ConfigDict(rate=np.float64(0.5), grid=np.eye(2, dtype=int), names=(np.str_("car"),), seen={3})
    counts = defaultdict(int, {np.int64(2): np.bool_(True)})
    assert round_trip(tmp_path, dict(values=values, counts=counts, path=Path("a/b"))) == dict(
        values=dict(rate=0.5, grid=[[1, 0], [0, 1]], names=("car",), seen=[3]), counts={2: True}, path="a/b"
    )


def test_state_dict_keeps_tensors_and_metadata(tmp_path):
    state = torch.nn.BatchNorm2d(2).bfloat16().state_dict(keep_vars=True)
    read = round_trip(tmp_path, dict(state_dict=state))["state_dict"]
    torch.testing.assert_close(read, state)
    assert read._metadata == {"": {"version": 2}}


def test_other_objects_are_left_out_by_name(tmp_path):
    with pytest.warns(UserWarning, match=r"checkpoint\['meta'\]\['odd'\] is not saved"):
        assert round_trip(tmp_path, dict(meta=dict(epoch=1, odd=[object()]))) == dict(meta=dict(epoch=1))


@pytest.mark.parametrize(
    ("kind", "settings"), [(MultiStepLR, dict(milestones=[1, 4, 4])), (OneCycleLR, dict(eta_max=1, total_steps=9))]
)
def test_schedulers_resume(tmp_path, kind, settings):
    def make():
        return kind(torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0), **settings)

    def rates(scheduler, steps):
        return [scheduler.step() or scheduler.optimizer.param_groups[0]["lr"] for _ in range(steps)]

    first, resumed = make(), make()
    rates(first, 2)
    read = round_trip(tmp_path, dict(optimizer=first.optimizer.state_dict(), scheduler=first.state_dict()))
    resumed.optimizer.load_state_dict(read["optimizer"])
    resumed.load_state_dict(read["scheduler"])
    expected = rates(first, 4)
    assert len(set(expected)) > 1
    assert rates(resumed, 4) == expected


@pytest.mark.parametrize("room", [0, 2_000, 400_100])
def test_full_disk_keeps_the_previous_file(tmp_path, monkeypatch, room):
    class SmallDisk(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    write_checkpoint(tmp_path / "a.pth", dict(epoch=1))
    monkeypatch.setattr(atomic, "open", SmallDisk, raising=False)
    with pytest.raises(MmsslError, match=r"Cannot write .*a\.pth: No space left"):
        write_checkpoint(tmp_path / "a.pth", dict(weight=torch.ones(100_000)))
    assert [path.name for path in tmp_path.iterdir()] == ["a.pth"]
    assert torch.load(tmp_path / "a.pth", weights_only=True) == dict(epoch=1)
