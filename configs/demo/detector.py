# A very small YOLOv5.
_base_ = "scenes.py"

widths = dict(widen_factor=0.1875, deepen_factor=0.1, act_cfg=dict(type="ReLU"))
model = dict(
    type="YOLODetector",
    data_preprocessor=dict(type="YOLOv5DetDataPreprocessor", mean=[114.0] * 3, std=[64.0] * 3, bgr_to_rgb=True),
    backbone=dict(type="YOLOv5CSPDarknet", **widths),
    neck=dict(type="YOLOv5PAFPN", in_channels=[256, 512, 1024], out_channels=[256, 512, 1024], **widths),
    bbox_head=dict(
        type="YOLOv5Head",
        head_module=dict(
            type="YOLOv5HeadModule",
            num_classes=6,
            in_channels=[256, 512, 1024],
            widen_factor=0.1875,
        ),
        prior_generator=dict(
            type="mmdet.YOLOAnchorGenerator",
            base_sizes=[[(10, 24), (22, 24), (34, 18)], [(20, 44), (40, 36), (52, 28)], [(60, 44), (80, 40), (96, 54)]],
            strides=[8, 16, 32],
        ),
        obj_level_weights=[2.0, 1.0, 0.4],
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.2),
        loss_obj=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.3),
    ),
    test_cfg=dict(
        multi_label=True, nms_pre=1000, score_thr=0.005, nms=dict(type="nms", iou_threshold=0.6), max_per_img=100
    ),
)
