"""Stock configs, shrunk, with only the two lines added. `make test-zoo` runs them all, and `make test` a few."""

import importlib.util
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from miniature import ENV, mmssl, read
from mmdet.apis import inference_detector, init_detector
from mmdet.structures.bbox import bbox_overlaps
from shapes import write_shapes
from zoo.families import FAMILIES, NO_FAMILIES, REFUSED, REFUSED_ON_THE_CURRENT_STACK
from zoo.shrinking import shrunk, stock_path

from mmssl.mmconfig.datasets import named_classes
from mmssl.mmconfig.loading import load_config

FEW = ["mmdet-faster_rcnn", "mmdet-dcnv2", "mmdet-detr", "mmyolo-yolov8"]
FEW += [pytest.param(name, marks=pytest.mark.thorough) for name in ("mmdet-centernet", "mmdet-yolox")]
COMPILED = "torchvision_ext" not in importlib.util.find_spec("mmcv._ext").origin
SWITCHES = {"mmyolo-yolov8": "Switch pipeline", "mmyolo-rtmdet": "Switch pipeline", "mmyolo-yolox": "New Pipeline"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("zoo"), dict(labeled=4, val=2, pool=2))


def short(data, folder):
    """Four steps teach nothing, so an outside vote supplies labels and an uncertain box. The teacher votes as well."""
    boxes = read(data, "pool.json")["annotations"]
    results = [dict(box, category_id=1, score=0.9 if box["id"] % 4 else 0.4) for box in boxes]
    (folder / "outside.json").write_text(json.dumps(results))
    settings = ["num_folds=1", "num_rounds=1", f"rpg.outside.results={folder}/outside.json", "rpg.outside.weight=9"]
    settings += ["rpg.filter.box_thresholds=0.6", "rpg.filter.uncertain_thresholds=0.3"]
    return ["--work-dir", folder / "run", "--cfg-options", *(f"train_cfg.{setting}" for setting in settings)]


def enliven(model, detect):
    """Weights under which every layer, offsets included, has a part in the answer, and scores lie far apart."""
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = torch.randn(weight.shape, generator=random)
            if weight.dim() > 1 and "embed" not in name and "proposal_bboxes" not in name:
                # Or proposals may be slivers, and a query gives much the same box on every image.
                gain = 0.1 if "rpn_reg" in name else 4 if re.search("cross_attn.*(in|k.*|out)_proj", name) else 1
                gain *= 4 if name == "bbox_head.fc_reg.weight" and type(model).__name__ == "DETR" else 1
                weight.copy_(gain * noise * weight[0].numel() ** -0.5)
            elif name.endswith("bias") and weight.dim() == 1:
                weight.copy_(0.1 * noise + 0.5 * ("backbone" in name) + ("reg" in name.rpartition("head")[2]) * 0.5)
            elif name.endswith("weight") and weight.dim() == 1:
                weight.fill_(0.5 if "backbone" in name else 1)
            if sized := re.search(r"(wh_head\.2|centripetal_shift\.0\.1\.conv)\.bias", name):  # or no box has an area
                weight.fill_(5 if "wh" in sized[1] else 1)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.modules.batchnorm._BatchNorm)]

    def adapt(norm, inputs):
        values = inputs[0].transpose(0, 1).flatten(1)
        norm.running_mean.copy_(values.mean(1) * (values.shape[1] > 8))
        norm.running_var.fill_(float((values - norm.running_mean[:, None]).square().mean()) + 1e-6)

    hooks = [norm.register_forward_pre_hook(adapt) for norm in norms]
    detect()
    for hook in hooks:
        hook.remove()


def share_found(stock, results):
    """Of the stock detector's ten best boxes within the image, how many the results have."""
    boxes = stock.bboxes.cpu().clamp(min=0).minimum(torch.tensor([96, 64] * 2))
    rows = [
        row for row in stock.scores.argsort(descending=True).tolist() if (boxes[row, 2:] - boxes[row, :2]).min() > 1
    ]
    assert rows, "the weights give no box"
    ours = torch.tensor([[*box["bbox"], box["score"], box["category_id"] - 1] for box in results]).reshape(-1, 6)
    near = bbox_overlaps(boxes[rows[:10]], torch.cat([ours[:, :2], ours[:, :2] + ours[:, 2:4]], 1)) > 0.85
    scores, labels = stock.scores.cpu()[rows[:10], None], stock.labels.cpu()[rows[:10], None]
    return float((near & (labels == ours[:, 5]) & ((scores - ours[:, 4]).abs() < 0.02)).any(1).float().mean())


@pytest.mark.parametrize("name", FAMILIES if os.environ.get("MMSSL_ZOO") else FEW)
def test_the_two_lines_run_and_give_the_stock_answer(name, data, tmp_path):
    config, run = shrunk(FAMILIES[name], data, tmp_path), tmp_path / "run"
    if reason := (REFUSED | ({} if COMPILED else REFUSED_ON_THE_CURRENT_STACK)).get(name):
        if torch.cuda.is_available() and COMPILED:
            pytest.skip("some of these have operators for GPUs alone")
        with pytest.raises(SystemExit, match=reason):
            mmssl("check", config, *short(data, tmp_path)[2:])
        return
    mmssl("train", config, *short(data, tmp_path))

    teacher, student = read(run, "summary.json")["stages"]
    assert (teacher["name"], student["name"], student["labels"]["images"]) == ("teacher_1", "round_1", 2)
    before, after = (
        torch.load(run / s / "weights.pth", weights_only=True)["state_dict"] for s in ("teacher_1", "round_1")
    )
    assert any(not torch.equal(before[key], after[key]) for key in before if key.endswith("weight"))
    assert SWITCHES.get(name, "") in next(run.glob("round_1/*/*.log")).read_text()

    plain = load_config(tmp_path / "detector.py")
    assert "mmssl" not in (tmp_path / "detector.py").read_text().replace(str(data), "").replace(str(tmp_path), "")
    model, classes = init_detector(plain, str(run / "best.pth"), palette="random", device="cpu"), named_classes(plain)
    assert model.dataset_meta["classes"] == classes
    prompt = dict(text_prompt=classes, custom_entities=True) if "language_model" in plain.model else {}

    def detect(number=1):
        return inference_detector(model, str(data / f"pool/pool_{number:02d}.jpg"), **prompt).pred_instances

    enliven(model, detect)
    torch.save(dict(model.state_dict()), tmp_path / "lively.pth")
    arguments = "--images", data / "pool", "--out", tmp_path / "out.json", "--cfg-options", "train_cfg.rpg.sizes=1.0"
    mmssl("predict", config, tmp_path / "lively.pth", *arguments)
    stock, results = [detect(1), detect(2)], read(tmp_path, "out.json")
    shares = [[share_found(own, [r for r in results if r["image_id"] == n]) for n in (1, 2)] for own in stock]
    right, swapped = np.mean(np.diag(shares)), np.mean(np.diag(np.fliplr(shares)))
    assert right >= max(0.8, swapped + 0.3), shares  # the other image's answer would not pass


def test_every_folder_of_configs_is_accounted_for():
    others = {name for names in NO_FAMILIES.values() for name in names.split()}
    for package in ("mmdet", "mmyolo"):
        folders = {folder.name for folder in stock_path(f"{package}::configs").iterdir() if folder.is_dir()}
        assert {f"{package}-{name}" for name in folders - others} == {n for n in FAMILIES if n.startswith(package)}
    assert len(REFUSED) <= 0.1 * len(FAMILIES)


@pytest.mark.thorough
@pytest.mark.parametrize(("package", "name"), [("mmdet", "mmdet-retinanet"), ("mmyolo", "mmyolo-yolov5")])
def test_openmmlab_scripts_run_it_too(package, name, data, tmp_path):
    if package == "mmyolo" and not COMPILED:
        pytest.skip("MMYOLO's script imports compiled operators before it reads the config")
    command = [sys.executable, stock_path(f"{package}::tools/train.py"), shrunk(FAMILIES[name], data, tmp_path)]
    command += ["--resume", *short(data, tmp_path)]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=ENV)
    assert done.returncode == 0, done.stderr[-5000:]
    assert read(tmp_path, "run/summary.json")["finished"]


def test_mask_configs_are_refused_by_name(tmp_path):
    (tmp_path / "masks.py").write_text(
        "_base_ = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'\n"
        "train_cfg = dict(type='mmssl.SelfTrainingLoop', unlabeled='pool')\n"
    )
    with pytest.raises(SystemExit, match=r"boxes only.*mask_head"):
        mmssl("train", tmp_path / "masks.py", "--work-dir", tmp_path)
