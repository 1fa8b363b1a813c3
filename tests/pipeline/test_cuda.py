"""What only a GPU can show. The rest of the suite uses one too where there is one, unless it needs several ranks."""

import pytest
import torch
from miniature import free_port, mmssl, read, tool, write_config

from mmssl.models import agreement, tuning
from mmssl.training import optim

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_run_under_nccl_with_loader_workers(scenes, tmp_path):
    config = write_config(tmp_path, scenes, "train_dataloader = dict(num_workers=2, pin_memory=True)", baseline=True)
    tool("dist_train.sh", config, 1, PORT=free_port())
    log = next(tmp_path.glob("run/round_1/*/*.log")).read_text()
    assert "Distributed training: True" in log and "CUDA available: True" in log
    assert read(tmp_path, "run/summary.json")["finished"]
    weights = torch.load(tmp_path / "run/best.pth", weights_only=True)["state_dict"]
    assert {tensor.device.type for tensor in weights.values()} == {"cpu"}


def test_fp16_learns_and_scores_as_on_the_cpu(scenes, tmp_path, monkeypatch):
    for module in (agreement, optim, tuning):  # as on GPUs before Ampere
        monkeypatch.setattr(module, "half_type", lambda device: torch.float16)
    config = write_config(tmp_path, scenes, "steps = 200\nbatch_size = 16", num_teachers=1, num_rounds=1)
    mmssl("train", config)
    final = read(tmp_path, "run/summary.json")["final"]["scores"]
    assert final["AP50"] > 0.05

    arguments = config, tmp_path / "run/best.pth", "--work-dir", tmp_path, "--json-prefix", tmp_path / "cpu"
    tool("test.py", *arguments, CUDA_VISIBLE_DEVICES="")
    on_cpu = max(read(tmp_path, "cpu.bbox.json"), key=lambda box: box["score"])
    on_gpu = read(next(tmp_path.glob(f"run/{read(tmp_path, 'run/summary.json')['best']['stage']}/results_test_*.json")))
    assert any(
        box["score"] == pytest.approx(on_cpu["score"], abs=0.01)
        and box["bbox"] == pytest.approx(on_cpu["bbox"], abs=0.5)
        for box in on_gpu
    )
