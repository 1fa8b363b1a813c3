# A very small YOLOv5, with two levels.
_base_ = "scenes.py"

relu = dict(type="ReLU")
model = dict(
    type="YOLODetector",
    data_preprocessor=dict(type="YOLOv5DetDataPreprocessor", mean=[114.0] * 3, std=[64.0] * 3, bgr_to_rgb=True),
    backbone=dict(
        type="mmdet.CSPDarknet",
        arch_ovewrite=[[width, 2 * width, 1, True, False] for width in (16, 32, 64)],
        out_indices=(2, 3),
        act_cfg=relu,
    ),
    neck=dict(type="YOLOv5PAFPN", in_channels=[64, 128], out_channels=[64, 128], act_cfg=relu),
    bbox_head=dict(
        type="YOLOv5Head",
        head_module=dict(type="YOLOv5HeadModule", num_classes=6, in_channels=[64, 128], featmap_strides=[8, 16]),
        prior_generator=dict(
            type="mmdet.YOLOAnchorGenerator",
            base_sizes=[[(10, 24), (22, 24), (34, 18)], [(22, 44), (52, 30), (76, 44)]],
            strides=[8, 16],
        ),
        obj_level_weights=[2.0, 1.0],
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.075),
        loss_obj=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.15),
    ),
    test_cfg=dict(
        multi_label=True, nms_pre=1000, score_thr=0.005, nms=dict(type="nms", iou_threshold=0.6), max_per_img=100
    ),
)
