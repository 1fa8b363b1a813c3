# Data and schedule for small detectors on a CPU: half-size crops, and a few hundred steps of AdamW.
_base_ = "runtime.py"

# Each of these takes effect everywhere, from --cfg-options or from a config that inherits this one.
data_root = "data/roads/"
classes = ("bicycle", "motorbike", "car", "truck", "bus", "tricycle")
input_size = 512
batch_size = 16
steps = 1000
written_for = dict(data_root=data_root, classes=classes, input_size=input_size, batch_size=batch_size, steps=steps)

train_pipeline = [
    dict(
        type="mmssl.CropMosaic",
        img_scale=(input_size // 2, input_size // 2),
        long_side=input_size,
        scaling_ratio_range=(0.55, 1.4),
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

images = dict(
    type="mmssl.PseudoLabelDataset",
    data_root=data_root,
    data_prefix=dict(img="images/"),
    metainfo=dict(classes=classes),
)
train_dataloader = dict(
    batch_size=batch_size,
    num_workers=0,
    sampler=dict(type="InfiniteSampler"),
    collate_fn=dict(type="yolov5_collate"),
    dataset=dict(**images, ann_file="annotations/labeled.json", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**images, ann_file="annotations/val.json", split="val", test_mode=True, pipeline=test_pipeline),
)
test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**images, ann_file="annotations/test.json", split="test", test_mode=True, pipeline=test_pipeline),
)
val_evaluator = dict(type="mmssl.PerClassIoUMetric")
test_evaluator = val_evaluator


train_cfg = dict(type="IterBasedTrainLoop", max_iters=steps, val_interval=steps)
optim_wrapper = dict(
    type="mmssl.TunedOptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05, foreach=True),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=steps // 20),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False, begin=steps // 20, end=steps),
]
custom_hooks = [dict(type="EMAHook", momentum=0.04, interval=4, update_buffers=True)]
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=200))
log_processor = dict(by_epoch=False)
