"""Data so plain, and a detector so small, that a stage learns in about a second."""

import json
from pathlib import Path

import cv2
import numpy as np

CLASSES = ("red", "green", "blue")
SPLITS = dict(labeled=16, val=16, test=16, pool=24)
_BGR = ((40, 40, 220), (40, 220, 40), (220, 40, 40))

DETECTOR = """
default_scope = 'mmyolo'
custom_imports = dict(imports=['mmssl'])
relu, norm = dict(type='ReLU'), dict(type='BN', momentum=0.2)
model = dict(
    type='YOLODetector',
    data_preprocessor=dict(type='YOLOv5DetDataPreprocessor', mean=[114.0] * 3, std=[64.0] * 3),
    backbone=dict(type='mmdet.CSPDarknet', arch_ovewrite=[[8, 16, 1, True, False], [16, 16, 1, True, False]],
        out_indices=(2,), act_cfg=relu, norm_cfg=norm),
    neck=dict(type='mmdet.ChannelMapper', in_channels=[16], out_channels=16, act_cfg=relu, norm_cfg=norm),
    bbox_head=dict(
        type='YOLOv5Head',
        head_module=dict(type='YOLOv5HeadModule', num_classes=3, in_channels=[16], featmap_strides=[8],
            num_base_priors=1),
        prior_generator=dict(type='mmdet.YOLOAnchorGenerator', base_sizes=[[(20, 20)]], strides=[8]),
        obj_level_weights=[1.0]),
    test_cfg=dict(multi_label=True, nms_pre=50, score_thr=0.01, nms=dict(type='nms', iou_threshold=0.4), max_per_img=8))
train_pipeline = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations'), dict(type='mmdet.RandomFlip', prob=0.5),
    dict(type='mmdet.PackDetInputs', meta_keys=())]
test_pipeline = [dict(type='LoadImageFromFile'), dict(type='mmdet.Resize', scale=(96, 96), keep_ratio=True),
    dict(type='mmdet.PackDetInputs', meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'))]
images = dict(type='YOLOv5CocoDataset', data_root=data_root, metainfo=dict(classes=('red', 'green', 'blue')))
train_dataloader = dict(batch_size=4, sampler=dict(type='InfiniteSampler'), collate_fn=dict(type='yolov5_collate'),
    dataset=dict(images, ann_file='labeled.json', data_prefix=dict(img='labeled'), pipeline=train_pipeline))
val_dataloader = dict(batch_size=8, sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(images, ann_file='val.json', data_prefix=dict(img='val'), test_mode=True, pipeline=test_pipeline))
test_dataloader = dict(batch_size=8, sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(images, ann_file='test.json', data_prefix=dict(img='test'), test_mode=True, pipeline=test_pipeline))
val_evaluator = dict(type='mmdet.CocoMetric', ann_file=data_root + '/val.json')
test_evaluator = dict(type='mmdet.CocoMetric', ann_file=data_root + '/test.json')
val_cfg, test_cfg = dict(type='ValLoop'), dict(type='TestLoop')
train_cfg = dict(type='IterBasedTrainLoop', max_iters=60, val_interval=60)
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=0.03, foreach=True))
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False, end=60, eta_min_ratio=0.1)]
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=60))
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
"""


def draw(seed):
    """A 96 x 64 image with a coloured block in each half, and their rows of class, x, y, width and height."""
    random = np.random.default_rng(seed)
    image = cv2.resize(random.integers(70, 160, (4, 6, 3), np.uint8), (96, 64))
    rows = []
    for left in (0, 48):
        label, (width, height) = int(random.integers(3)), random.integers(14, 28, 2).tolist()
        x, y = left + int(random.integers(48 - width)), int(random.integers(64 - height))
        image[y : y + height, x : x + width] = _BGR[label]
        rows.append((label, x, y, width, height))
    return image, rows


def write_shapes(root, splits=SPLITS):
    """`SPLIT/` with `SPLIT.json`, whose category ids count from 1."""
    for split, count in splits.items():
        Path(root, split).mkdir(parents=True, exist_ok=True)
        images, boxes = [], []
        for number in range(1, count + 1):
            image, rows = draw([number, *split.encode()])
            cv2.imwrite(str(Path(root, split, f"{split}_{number:02d}.jpg")), image)
            images.append(dict(id=number, file_name=f"{split}_{number:02d}.jpg", width=96, height=64))
            boxes += [dict(image_id=number, category_id=label + 1, bbox=box, iscrowd=0) for label, *box in rows]
        boxes = [dict(box, id=n, area=box["bbox"][2] * box["bbox"][3]) for n, box in enumerate(boxes, 1)]
        categories = [dict(id=number, name=name) for number, name in enumerate(CLASSES, 1)]
        content = dict(info={}, images=images, annotations=boxes, categories=categories)
        Path(root, f"{split}.json").write_text(json.dumps(content))
    return Path(root)


def write_detector(file, root, extra=""):
    """The user's own config, which trains without a pool."""
    Path(file).write_text(f"data_root = {str(root)!r}\n{DETECTOR}{extra}\n")
    return Path(file)


def write_learner(folder, root, extra="", **loop):
    """`config.py`, with one teacher and one round at three sizes unless `loop` says otherwise, and `detector.py`.

    Its labels are hard, since so short a round learns those more surely.
    """
    write_detector(Path(folder, "detector.py"), root, extra)
    loop = {
        **dict(type="mmssl.SelfTrainingLoop", unlabeled=f"{root}/pool", num_folds=4, num_teachers=1, num_rounds=1),
        **dict(foundation=False, adapt_share=False, round_steps=30, rpg=dict(sizes=(0.8, 1.0, 1.25), soft=False)),
        **loop,
    }
    file = Path(folder, "config.py")
    file.write_text(f"_base_ = 'detector.py'\nwork_dir = {str(Path(folder, 'run'))!r}\ntrain_cfg = {loop!r}\n")
    return file


# As `extra`: a Faster R-CNN in place of the YOLO, whose RoIAlign is one of mmcv's compiled operators.
TWO_STAGE = """
default_scope = 'mmdet'
assigner = dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.4, min_pos_iou=0.2)
sampler = dict(type='RandomSampler', num=24, pos_fraction=0.5, add_gt_as_proposals=False)
proposals = dict(nms_pre=60, max_per_img=20, nms=dict(type='nms', iou_threshold=0.7), min_bbox_size=0)
model = dict(
    type='FasterRCNN',
    data_preprocessor=dict(type='DetDataPreprocessor', mean=[114.0] * 3, std=[64.0] * 3),
    backbone=model['backbone'],
    neck=model['neck'],
    rpn_head=dict(type='RPNHead', in_channels=16, feat_channels=16,
        anchor_generator=dict(type='AnchorGenerator', scales=[2.5], ratios=[1.0], strides=[8])),
    roi_head=dict(
        type='StandardRoIHead',
        bbox_roi_extractor=dict(type='SingleRoIExtractor', out_channels=16, featmap_strides=[8],
            roi_layer=dict(type='RoIAlign', output_size=3, sampling_ratio=1)),
        bbox_head=dict(type='Shared2FCBBoxHead', in_channels=16, fc_out_channels=32, roi_feat_size=3, num_classes=3)),
    train_cfg=dict(
        rpn=dict(assigner=assigner, sampler=sampler, allowed_border=-1, pos_weight=-1), rpn_proposal=proposals,
        rcnn=dict(assigner=assigner, sampler=dict(sampler, add_gt_as_proposals=True), pos_weight=-1)),
    test_cfg=dict(rpn=proposals, rcnn=dict(score_thr=0.05, nms=dict(type='nms', iou_threshold=0.4), max_per_img=8)))
train_pipeline[-1] = dict(type='PackDetInputs', meta_keys=('img_shape',))
del train_dataloader['collate_fn']
for loader in (train_dataloader, val_dataloader, test_dataloader):
    loader['dataset']['type'] = 'CocoDataset'
optim_wrapper['optimizer']['lr'] = 0.01
"""
