# A detector that two CPU cores can train: an ImageNet ResNet-18 under a small YOLOv5 neck and head.
_base_ = "../_base_/small_budget.py"

norm_cfg = dict(type="BN", momentum=0.03, eps=0.001)
model = dict(
    type="YOLODetector",
    use_syncbn=False,  # each rank's batch is large enough
    data_preprocessor=dict(
        type="YOLOv5DetDataPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        type="mmdet.ResNet",
        depth=18,
        num_stages=3,  # the fourth would take a third of the time and, on these small objects, gain nothing
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        frozen_stages=2,
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.a1_in1k"),
    ),
    neck=[
        dict(
            type="mmdet.ChannelMapper",
            in_channels=[128, 256],
            out_channels=96,
            num_outs=3,
            kernel_size=1,
            norm_cfg=norm_cfg,
        ),
        dict(type="YOLOv5PAFPN", in_channels=[96] * 3, out_channels=[96] * 3, num_csp_blocks=1, norm_cfg=norm_cfg),
    ],
    bbox_head=dict(
        type="YOLOv5Head",
        head_module=dict(type="YOLOv5HeadModule", num_classes=6, in_channels=[96] * 3),
        prior_generator=dict(
            type="mmdet.YOLOAnchorGenerator",
            base_sizes=[
                [(8, 10), (12, 22), (25, 17)],
                [(22, 46), (46, 34), (44, 89)],
                [(87, 68), (117, 148), (280, 245)],
            ],
            strides=[8, 16, 32],
        ),
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.15),
        loss_obj=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.7),
        loss_bbox=dict(type="IoULoss", iou_mode="ciou", bbox_format="xywh", return_iou=True, loss_weight=0.12),
    ),
    test_cfg=dict(
        multi_label=True, nms_pre=3000, score_thr=0.001, nms=dict(type="nms", iou_threshold=0.6), max_per_img=300
    ),
)

optim_wrapper = dict(optimizer=dict(lr=7e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))))
val_evaluator = test_evaluator = dict(ious=dict(car=0.7, truck=0.7, bus=0.7))
