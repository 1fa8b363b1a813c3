import pickle
import tarfile
import zipfile
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import save_checkpoint

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.checkpoints.unpickling import StandIn
from mmssl.errors import MmsslError

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class Payload:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_stock_mmengine_checkpoint_comes_back_whole(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.BatchNorm2d(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=np.float64(0.1), momentum=0.9)
    model(torch.rand(2, 3, 2, 2)).sum().backward()
    optimizer.step()
    meta = dict(epoch=3, seed=np.int64(7), dataset_meta=ConfigDict(classes=("car", "bus"), more=dict(a=[1])))
    stock = dict(
        meta=meta,
        state_dict=model.state_dict(),
        optimizer=optimizer.state_dict(),
        message_hub=dict(log_scalars=OrderedDict(loss=HistoryBuffer([0.5], [1]))),
        param_schedulers=[dict(milestones=Counter([8, 11]))],
    )
    save_checkpoint(stock, str(tmp_path / "stock.pth"))

    read = read_checkpoint(tmp_path / "stock.pth")

    assert read["meta"] == dict(epoch=3, seed=7, dataset_meta=dict(classes=("car", "bus"), more=dict(a=[1])))
    torch.testing.assert_close(read["state_dict"], stock["state_dict"], rtol=0, atol=0)
    assert read["state_dict"]._metadata == stock["state_dict"]._metadata
    assert read["optimizer"]["param_groups"] == stock["optimizer"]["param_groups"]
    torch.testing.assert_close(read["optimizer"]["state"], stock["optimizer"]["state"], rtol=0, atol=0)
    assert read["param_schedulers"] == [dict(milestones={8: 1, 11: 1})]
    assert isinstance(read["message_hub"]["log_scalars"]["loss"], StandIn)


@both_formats
def test_plain_values(tmp_path, zipped):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array([1, 2], ">i2"), np.array(["car", "tram"]), np.zeros((0, 4))]
    others = [{1, 2}, b"\xff", b"", defaultdict(list, a=[1]), np.str_("bus"), np.bool_(True), torch.Size([2])]
    content = dict(arrays=arrays, others=others, objects=np.array([None]))
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    read = read_checkpoint(tmp_path / "a.pth")
    assert [(a.dtype.kind, a.shape, a.tolist()) for a in read["arrays"]] == [
        (a.dtype.kind, a.shape, a.tolist()) for a in arrays
    ]
    assert read["others"] == others
    assert isinstance(read["objects"], StandIn)


@both_formats
@pytest.mark.parametrize("route", ["open", "method", "exec", "nested pickle"])
def test_code_in_a_file_does_not_run(tmp_path, zipped, route):
    marker = tmp_path / "marker"
    payload = {
        "open": Payload(open, (str(marker), "w")),
        "method": Payload(Path.touch, (marker,)),
        "exec": Payload(exec, (f"open({str(marker)!r}, 'w').close()",)),
        "nested pickle": Payload(pickle.loads, (pickle.dumps(Payload(Path.touch, (marker,))),)),
    }[route]
    torch.save(dict(weight=torch.ones(2), extra=payload), tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)

    assert read_checkpoint(tmp_path / "a.pth")["weight"].tolist() == [1, 1]
    assert not marker.exists()
    torch.load(tmp_path / "a.pth", weights_only=False)
    assert marker.exists(), "the payload must work under an unrestricted loader"


def test_code_in_the_legacy_header_does_not_run(tmp_path):
    (tmp_path / "a.pth").write_bytes(pickle.dumps(Payload(Path.touch, (tmp_path / "marker",))))
    with pytest.raises(MmsslError, match="not a checkpoint"):
        read_checkpoint(tmp_path / "a.pth")
    assert not (tmp_path / "marker").exists()


def test_torchscript_and_tar_are_refused(tmp_path):
    torch.save({}, tmp_path / "script.pt")
    with zipfile.ZipFile(tmp_path / "script.pt", "a") as script:  # torch can no longer write one, and knows it by this
        script.writestr("script/constants.pkl", b"")
    with pytest.raises(MmsslError, match=r"script\.pt is a TorchScript archive"):
        read_checkpoint(tmp_path / "script.pt")
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    with pytest.raises(MmsslError, match=r"old\.pth is a tar archive"):
        read_checkpoint(tmp_path / "old.pth")


@both_formats
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_cut_off_file(tmp_path, zipped, share):
    path = tmp_path / "a.pth"
    torch.save(dict(weight=torch.ones(1000)), path, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(MmsslError, match=r"a\.pth is cut off"):
        read_checkpoint(path)


@pytest.mark.parametrize("content", [b"<html>Quota exceeded</html>", bytes(4096)], ids=["web page", "zeros"])
def test_foreign_file(tmp_path, content):
    (tmp_path / "a.pth").write_bytes(content)
    with pytest.raises(MmsslError, match="not a checkpoint"):
        read_checkpoint(tmp_path / "a.pth")


def test_missing_file_and_bare_module(tmp_path):
    with pytest.raises(MmsslError, match=r"a\.pth: No such file"):
        read_checkpoint(tmp_path / "a.pth")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "a.pth")
    with pytest.raises(MmsslError, match=r"holds a torch\.nn\.modules\.linear\.Linear"):
        read_checkpoint(tmp_path / "a.pth")


def test_safetensors(tmp_path):
    path = tmp_path / "a.safetensors"
    pytest.importorskip("safetensors.torch").save_file(dict(weight=torch.ones(2)), path)
    assert read_checkpoint(path)["weight"].tolist() == [1, 1]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(MmsslError, match="cut off"):
        read_checkpoint(path)


def test_mmengine_gets_no_config_to_execute(tmp_path):
    from mmengine.runner import CheckpointLoader

    from mmssl.compat.checkpoints import use_safe_checkpoints

    torch.save(dict(meta=dict(config="raise SystemExit", epoch=3)), tmp_path / "last.pth")
    use_safe_checkpoints()
    assert CheckpointLoader.load_checkpoint(str(tmp_path / "last.pth"))["meta"] == dict(epoch=3)
