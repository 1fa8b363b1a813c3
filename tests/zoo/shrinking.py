"""What a user would have before meeting mmssl: a stock config that works on their own data, here made very small."""

import importlib.util
import re
from pathlib import Path

from shapes import CLASSES

from mmssl.compat.config_files import config_text
from mmssl.compat.config_tree import dicts_in, type_name
from mmssl.mmconfig.loading import read_config
from mmssl.mmconfig.model import head_classes, set_head_classes, skip_pretrained
from mmssl.mmconfig.pipelines import leaves
from mmssl.mmconfig.stretch import stretch

SIZES = ("img_scale", "scale", "scales", "size", "crop_size", "border", "random_size_range", "image_size")
FEW = dict(max_per_img=20, nms_pre=60, num=16, num_queries=30, num_proposals=20, num_layers=1, stacked_convs=1)
FEW |= dict(num_groups=2, num_heads=2, num_convs=1, num_dn_queries=10, corner_topk=60, topk=9)
FEW |= dict(stack_times=1, num_blocks=1, max_cached_images=4, max_num=20, num_cp=0)
FFN = ["feedforward_channels"]
WIDTH = re.compile(r"(^|_)(channels?|inplanes|embed_dims|num_feats|num_deconv_filters)$")


def stock_path(name):
    package, _, file = name.partition("::")
    return Path(importlib.util.find_spec(package).origin).parent / ".mim" / file


def _divided(value, by, least=1):
    if isinstance(value, list | tuple):
        return type(value)(_divided(item, by, least) for item in value)
    return value // by if type(value) is int and value >= least else value


def _write_language_model(folder):
    """A BERT of one layer, whose words are the classes."""
    from transformers import BertConfig, BertModel, BertTokenizerFast

    folder.mkdir()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?", *CLASSES]
    (folder / "vocab.txt").write_text("\n".join(words))
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, intermediate_size=16)).save_pretrained(folder)
    return str(folder)


def _narrow(model, folder):
    """Every width becomes an eighth, and the backbones that have no setting for that keep theirs."""
    kept, fixed = None, {}
    if re.search("DETR$|DINO|GLIP", type_name(model)):  # their heads have 256 channels, whatever the config says
        fixed = {id(model.neck): ["in_channels"], id(model.backbone): ["embed_dims"]}
    if type_name(model.backbone) in ("EfficientNet", "MobileNetV2", "RegNet", "HRNet"):
        kept = model.neck.in_channels, model.pop("backbone")
    for part in list(dicts_in(model)):
        kind = type_name(part)
        narrowed = [key for key in part if WIDTH.search(key) and (not fixed or key in fixed.get(id(part), FFN))]
        part.update({key: _divided(part[key], 8, 32) for key in narrowed})
        part.update({key: few for key, few in FEW.items() if type(part.get(key)) is int and part[key] > few})
        if re.search("ResNet$|ResNeSt|Res2Net", kind):
            part.update(depth=min(part["depth"], 50), base_channels=8, stem_channels=8)
        if kind == "TridentResNet":  # without pretrained weights, its own convolutions keep whatever was in memory
            part["init_cfg"] = dict(type="Kaiming", layer=["Conv2d", "TridentConv"], mode="fan_in", a=3)
        if kind == "ResLayer":
            part.update(depth=18, stage=2)
        if "DETR" in type_name(model) and "num_heads" in part:
            part["num_heads"] = 8
        if kind == "ATSSVLFusionHead":
            part["num_dyhead_blocks"] = 1
        if kind == "FPG":
            part.update(paths=part["paths"][:1], skip_inds=[(0,), (), (), (), ()])
        if kind == "DDODHead":  # its deformable convolutions need levels of 3 x 3
            model.neck.num_outs, part.anchor_generator.strides = 3, [8, 16, 32]
        if kind == "HourglassNet":
            part.update(stage_blocks=[1] * 6, feat_channel=32, num_stacks=1)
            model.bbox_head.num_feat_levels = 1
        if kind == "SwinTransformer":
            part.update(depths=[1] * 4, num_heads=[1] * 4, with_cp=False)
        if kind == "PyramidVisionTransformer":
            part.update(embed_dims=8, num_layers=[1] * 4, pretrain_img_size=64)
        if kind == "BertModel":
            part["name"] = _write_language_model(folder / "bert")
    if type_name(model) == "DDQDETR":
        model.decoder.num_layers = 2
    if kept:
        model.neck.in_channels, model.backbone = kept
        for stage in model.backbone.get("extra", {}).values():
            stage.update(num_modules=1, num_blocks=[1] * len(stage.num_blocks))


def _shrink_model(cfg, name, folder):
    model = cfg.model
    skip_pretrained(model)
    if "teacher_config" in model:
        model.teacher_config = dict(model=read_config(stock_path(f"mmdet::{model.teacher_config}")).model)
        skip_pretrained(model.teacher_config.model)
        _narrow(model.teacher_config.model, folder)
    teacher = model.pop("teacher_config", None)
    if "teacher_ckpt" in model:
        model.teacher_ckpt = None
    if "widen_factor" in model.get("backbone", ()) and "CSP" in type_name(model.backbone) + "CSP" * ("yolo::" in name):
        for part in dicts_in(model):
            part.update({key: few for key, few in dict(max_per_img=20, nms_pre=60).items() if key in part})
    elif "backbone" in model and "yolo::" not in name and "ssdlite" not in name:
        _narrow(model, folder)
    for part in dicts_in(model.get("test_cfg")):
        part.update({"score_thr": 0.01} if part.get("score_thr", 0) > 0.01 else {})
    if teacher:
        model.teacher_config = teacher
    if head_classes(cfg) > 1:
        set_head_classes(cfg, len(CLASSES))


def shrunk(name, data, folder):
    """Write `detector.py`, and return the config that adds mmssl's two lines."""
    cfg = read_config(stock_path(name.replace("::", "::configs/")))
    _shrink_model(cfg, name, folder)
    if type_name(cfg.optim_wrapper) == "AmpOptimWrapper":
        cfg.optim_wrapper.type = "OptimWrapper"
    cfg.optim_wrapper.clip_grad = dict(max_norm=1)  # or some diverge, without their pretrained backbone
    cfg.load_from = None
    factor = 5 if re.search("yolo|rtmdet|hrnet", name) else 12 if "glip" in name else 8
    loaders = cfg.train_dataloader, cfg.val_dataloader
    for part in dicts_in([cfg.model.get("data_preprocessor"), cfg.get("custom_hooks"), *loaders]):
        part.update({key: _divided(part[key], factor) for key in (*SIZES, "width", "height") if part.get(key)})
        part.update({"img_size": 128} if "img_size" in part else {})
        if type_name(part) == "BatchFixedSizePad" or (
            type_name(part) == "RandomCenterCropPad" and part.get("crop_size")
        ):
            part.update({"size": (128, 128)} if "size" in part else {"crop_size": (128, 128), "border": 32})
    if "ssdlite" in name or "yolov3" in name:
        for part in dicts_in([cfg.model, *loaders]):
            part.update({"scale": (128, 128)} if type_name(part) == "Resize" else {})
    classes = CLASSES[: head_classes(cfg)]
    for loader, split in zip(loaders, ("labeled", "val")):
        loader.update(batch_size=2, num_workers=0, persistent_workers=False)
        for leaf in leaves(loader.dataset):
            leaf.update(data_root=str(data), ann_file=f"{split}.json", data_prefix=dict(img=split))
            leaf.update(metainfo=dict(classes=classes))
            if leaf.type == "CrowdHumanDataset":
                leaf.type, cfg.val_evaluator = "CocoDataset", dict(type="CocoMetric")
    cfg.test_dataloader, cfg.test_evaluator = cfg.val_dataloader, cfg.val_evaluator  # which keeps its base's ann_file
    by_epoch = "max_epochs" in cfg.train_cfg
    stretch(cfg, 2 / cfg.train_cfg.max_epochs if by_epoch else 1, 1 if by_epoch else 4 / cfg.train_cfg.max_iters)
    cfg.train_cfg.update(val_interval=1 if by_epoch else 2, dynamic_intervals=None)
    (folder / "detector.py").write_text(config_text(cfg))
    (folder / "config.py").write_text(
        "_base_ = 'detector.py'\ncustom_imports = dict(imports=['mmssl'])\n"
        f"train_cfg = dict(type='mmssl.SelfTrainingLoop', unlabeled={str(data / 'pool')!r}, foundation=False)\n"
    )
    return folder / "config.py"
