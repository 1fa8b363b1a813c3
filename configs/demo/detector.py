# A very small YOLOv5, trained from scratch on the scenes that `mmssl demo` draws.
_base_ = "../_base_/short_schedule.py"

data_root = "work_dirs/demo/scenes/"
classes = ("Pedestrian", "Cyclist", "Car", "Truck", "Tram", "Tricycle")
input_size = 192
batch_size = 16
steps = 800
written_for = dict(data_root=data_root, classes=classes, input_size=input_size, batch_size=batch_size)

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
            num_classes=len(classes),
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

train_pipeline = [
    dict(
        type="mmssl.CropMosaic",
        img_scale=(input_size // 2, input_size // 2),
        long_side=input_size,
        scaling_ratio_range=(0.75, 1.3),
        min_area_ratio=0.25,
    ),
    dict(type="mmdet.PackDetInputs", meta_keys=()),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="mmdet.Resize", scale=(input_size, input_size), keep_ratio=True),
    dict(type="mmdet.Pad", size_divisor=32, pad_val=dict(img=114)),
    dict(
        type="mmdet.PackDetInputs",
        meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances"),
    ),
]

images = dict(type="mmssl.PseudoLabelDataset", data_root=data_root, metainfo=dict(classes=classes))
train_dataloader = dict(
    batch_size=batch_size,
    num_workers=0,
    sampler=dict(type="InfiniteSampler"),
    collate_fn=dict(type="yolov5_collate"),
    dataset=dict(**images, ann_file="labeled.json", data_prefix=dict(img="labeled/"), pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        **images, ann_file="val.json", data_prefix=dict(img="val/"), split="val", test_mode=True, pipeline=test_pipeline
    ),
)
test_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        **images,
        ann_file="test.json",
        data_prefix=dict(img="test/"),
        split="test",
        test_mode=True,
        pipeline=test_pipeline,
    ),
)
val_evaluator = dict(type="mmssl.PerClassIoUMetric", ious=dict(Car=0.7, Truck=0.7, Tram=0.7))
test_evaluator = val_evaluator

optim_wrapper = dict(optimizer=dict(lr=8e-3))
default_hooks = dict(logger=dict(interval=100))
