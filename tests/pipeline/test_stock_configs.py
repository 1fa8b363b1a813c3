"""Stock configs, shrunk, with only the two lines added."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from miniature import ANY_BOX, ENV, mmssl, read

from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.compat.runner import quick_config_text
from mmssl.demo.scenes import CLASSES
from mmssl.mmconfig.datasets import leaves
from mmssl.mmconfig.loading import read_config
from mmssl.training.schedule import stretch
from mmssl.training.stage_config import skip_pretrained

STOCK = {
    "yolov5": "mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py",
    "yolov7": "mmyolo::yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py",
    "yolov8": "mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py",
    "yolox": "mmyolo::yolox/yolox_tiny_fast_8xb8-300e_coco.py",
    "rtmdet": "mmyolo::rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py",
    "faster_rcnn": "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "retinanet": "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py",
    "by_iteration": "mmdet::retinanet/retinanet_r50_fpn_90k_coco.py",
    "wrapped_yolox": "mmdet::yolox/yolox_tiny_8xb8-300e_coco.py",
    "detr": "mmdet::detr/detr_r18_8xb2-500e_coco.py",
}


def stock_path(name):
    package, _, file = name.partition("::")
    return Path(importlib.util.find_spec(package).origin).parent / ".mim" / file


def shrunk(name, scenes, folder):
    """What a user would have before meeting mmssl: a small working config on their own data."""
    cfg = read_config(stock_path(name.replace("::", "::configs/")))
    skip_pretrained(cfg.model)
    for part in dicts_in([cfg.model, cfg.get("custom_hooks"), cfg.train_dataloader, cfg.val_dataloader]):
        part.update({key: len(CLASSES) for key in ("num_classes",) if key in part})
        for key in ("img_scale", "scale", "size", "crop_size", "border", "random_size_range"):
            if isinstance(part.get(key), tuple | list):
                part[key] = tuple(side // 5 for side in part[key])
        if "scales" in part and "Resize" in type_name(part):
            part["scales"] = [tuple(side // 5 for side in scale) for scale in part["scales"]]
        for key, small in (
            ("img_size", 128),
            ("max_per_img", 20),
            ("nms_pre", 40),
            ("num", 16),
            ("fc_out_channels", 32),
        ):
            part.update({key: small} if key in part else {})
        if type_name(part) == "ResNet":
            part.update(depth=18, base_channels=8, stem_channels=8)
            cfg.model.neck.in_channels = [8, 16, 32, 64][-len(cfg.model.neck.in_channels) :]
        if type_name(part) in ("FPN", "RetinaHead", "RPNHead", "SingleRoIExtractor", "Shared2FCBBoxHead"):
            part.update({key: 16 for key in ("in_channels", "feat_channels", "out_channels") if part.get(key) == 256})
        if type_name(part) in ("CSPDarknet", "YOLOXPAFPN", "YOLOXHead") and name.startswith("mmdet"):
            part["norm_cfg"] = dict(type="BN", momentum=1.0)  # or stale statistics make every box infinite
        if type_name(part) in ("CSPNeXt", "CSPNeXtPAFPN", "RTMDetSepBNHeadModule"):
            part["norm_cfg"] = dict(type="BN", momentum=1.0)  # or all its boxes are alike, and by chance all empty
        part.update({"num_layers": 1} if "num_layers" in part else {})
    for split, file in (("train", "labeled"), ("val", "val")):
        loader = cfg[f"{split}_dataloader"]
        loader.update(batch_size=4 if split == "train" else 1, num_workers=0, persistent_workers=False)
        for leaf in leaves(loader.dataset):
            leaf.update(data_root=str(scenes), ann_file=f"{file}.json", data_prefix=dict(img=file))
            leaf.update(metainfo=dict(classes=CLASSES))
    cfg.test_dataloader = cfg.val_dataloader  # the evaluators keep their base's ann_file
    by_epoch = "max_epochs" in cfg.train_cfg
    stretch(cfg, 3 / cfg.train_cfg.max_epochs if by_epoch else 1, 1 if by_epoch else 6 / cfg.train_cfg.max_iters)
    cfg.train_cfg.update(val_interval=2 if by_epoch else 4, dynamic_intervals=None)
    with quick_config_text():
        cfg.dump(str(folder / "detector.py"))
    (folder / "config.py").write_text(
        "_base_ = 'detector.py'\ncustom_imports = dict(imports=['mmssl'])\n"
        f"train_cfg = dict(type='mmssl.SelfTrainingLoop', unlabeled={str(scenes / 'pool')!r})\n"
    )
    return folder / "config.py"


SHORT = [
    "--cfg-options",
    *("train_cfg." + option for option in ("num_folds=2", "num_teachers=1", "num_rounds=1", "round_steps=4")),
    "train_cfg.max_pool=4",
    "train_cfg.labeled_share=0.85",  # assigners are slow on an untrained teacher's thousand boxes
    *(f"train_cfg.rpg.filter.{key}={value}" for key, value in ANY_BOX.items()),
]


@pytest.mark.parametrize("name", STOCK)
def test_two_lines_run_the_whole_method(name, scenes, tmp_path):
    config, run = shrunk(STOCK[name], scenes, tmp_path), tmp_path / "run"
    mmssl("train", config, "--work-dir", run, *SHORT)

    teacher, student = read(run, "summary.json")["stages"]
    assert (teacher["name"], student["name"], student["steps"]) == ("teacher_1", "round_1", 4)
    assert student["labels"]["images"] == len(read(run, "round_1/pseudo_labels.json")["images"]) > 0
    before, after = (
        torch.load(run / s / "weights.pth", weights_only=True)["state_dict"] for s in ("teacher_1", "round_1")
    )
    assert any(not torch.equal(before[key], after[key]) for key in before if key.endswith("weight"))
    log = next(run.glob("round_1/*/*.log")).read_text()
    if switch := {"yolov8": "Switch pipeline", "rtmdet": "Switch pipeline", "yolox": "New Pipeline"}.get(name):
        assert f"INFO - {switch}" in log

    from mmdet.apis import init_detector

    loaded = init_detector(str(tmp_path / "detector.py"), str(run / "best.pth"), palette="random", device="cpu")
    best = torch.load(run / "best.pth", weights_only=True)["state_dict"]
    assert loaded.dataset_meta["classes"] == CLASSES
    assert all(torch.equal(tensor, best[key]) for key, tensor in loaded.state_dict().items())
    assert "mmssl" not in (tmp_path / "detector.py").read_text().replace(str(scenes), "")


@pytest.mark.parametrize(("package", "name"), [("mmdet", "retinanet"), ("mmyolo", "yolov5")])
def test_openmmlab_scripts_run_it_too(package, name, scenes, tmp_path):
    if package == "mmyolo" and "torchvision_ext" in importlib.util.find_spec("mmcv._ext").origin:
        pytest.skip("MMYOLO's script imports compiled operators before it reads the config")
    config = shrunk(STOCK[name], scenes, tmp_path)
    command = [sys.executable, stock_path(f"{package}::tools/train.py"), config, "--work-dir", tmp_path / "run"]
    done = subprocess.run([*map(str, command), "--resume", *SHORT], capture_output=True, text=True, env=ENV)
    assert done.returncode == 0, done.stderr[-5000:]
    assert read(tmp_path, "run/summary.json")["finished"]


def test_mask_configs_are_refused_by_name(scenes, tmp_path):
    (tmp_path / "masks.py").write_text(
        "_base_ = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'\n"
        "train_cfg = dict(type='mmssl.SelfTrainingLoop', unlabeled='pool')\n"
    )
    with pytest.raises(SystemExit, match=r"boxes only.*mask_head"):
        mmssl("train", tmp_path / "masks.py", "--work-dir", tmp_path)
