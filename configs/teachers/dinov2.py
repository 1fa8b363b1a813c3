# The foundation teacher: a light head on frozen DINOv2 features. The run supplies its images and classes.
_base_ = "../_base_/runtime.py"

default_scope = "mmdet"
custom_imports = dict(imports=["mmssl", "mmssl.models.foundation", "mmssl.datasets.enlarging"])
one_view = True  # further sizes would cost many times what they add
least_epochs = 20  # a large labelled set gets more steps
oversample_rare = True

# Each of these takes effect everywhere in a config that inherits this one.
input_size = 518  # the longest side; small images are enlarged by less
steps = 400
written_for = dict(input_size=input_size, steps=steps)

model = dict(
    type="FoundationDetector",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=14,
    ),
    backbone=dict(
        type="FrozenTransformer",
        name="vit_small_patch14_dinov2",
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/vit_small_patch14_dinov2.lvd142m"),
    ),
    head=dict(num_classes=80, channels=96, dropout=0.3),
    crop_size=20,
    test_cfg=dict(nms_pre=1500, score_thr=0.01, nms=dict(type="nms", iou_threshold=0.55), max_per_img=300),
)

# An image has only two views, so that their features can be kept.
resize = dict(type="BoundedResize", long_side=input_size, most_growth=1.4)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomChoice", transforms=[[resize], [dict(resize, zoom=0.7), dict(type="RandomFlip", prob=1.0)]]),
    dict(type="PackDetInputs"),
]
test_pipeline = [dict(type="LoadImageFromFile"), resize, dict(type="PackDetInputs")]
images = dict(type="mmssl.PseudoLabelDataset", ann_file="")
train_dataloader = dict(
    batch_size=12, num_workers=0, sampler=dict(type="InfiniteSampler"), dataset=dict(images, pipeline=train_pipeline)
)
test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(images, test_mode=True, pipeline=test_pipeline),
)
test_evaluator = dict(type="mmssl.PerClassIoUMetric")

train_cfg = dict(type="IterBasedTrainLoop", max_iters=steps, val_interval=steps)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=4e-3, weight_decay=0.05), clip_grad=dict(max_norm=10))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=steps // 20),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False, begin=steps // 20, end=steps),
]
log_processor = dict(by_epoch=False)
