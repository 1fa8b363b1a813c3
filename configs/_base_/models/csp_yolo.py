# What Scaled-YOLOv4 and YOLOR share. Each model's file adds its `arch`. Needs default_scope = "mmyolo".
model = dict(
    type="YOLODetector",
    data_preprocessor=dict(
        type="YOLOv5DetDataPreprocessor", mean=[0.0, 0.0, 0.0], std=[255.0, 255.0, 255.0], bgr_to_rgb=True
    ),
    backbone=dict(type="mmssl.CSPBackbone", widen_factor=1.0, deepen_factor=1.0, with_cp=False),
    neck=dict(type="mmssl.CSPNeck", widen_factor=1.0, deepen_factor=1.0, with_cp=False),
    bbox_head=dict(
        type="mmssl.CSPHead",
        num_classes=6,
        widen_factor=1.0,
        anchors=None,  # the authors'
        # These weights are for 3 levels and 80 classes. The head scales them to its own.
        loss_cls=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=0.5),
        loss_obj=dict(type="mmdet.CrossEntropyLoss", use_sigmoid=True, loss_weight=1.0),
        loss_bbox=dict(type="mmyolo.IoULoss", iou_mode="ciou", bbox_format="xywh", return_iou=True, loss_weight=0.05),
    ),
    test_cfg=dict(
        multi_label=True, score_thr=0.001, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.65), max_per_img=300
    ),
)
