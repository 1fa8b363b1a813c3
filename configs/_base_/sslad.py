# The data and the recipe of Lu et al. (ICCV 2021 SSLAD), for any of the models in models/.
_base_ = "runtime.py"

# Each of these takes effect everywhere, from --cfg-options or from a config that inherits this one.
data_root = "data/SSLAD-2D/"
classes = ("Pedestrian", "Cyclist", "Car", "Truck", "Tram", "Tricycle")
input_size = 1536
epochs = 300  # of a teacher; its weak phase and the rounds keep two thirds of it
batch_size = 4  # per GPU
num_workers = 4
widen_factor = 1.0
deepen_factor = 1.0
written_for = dict(
    data_root=data_root,
    classes=classes,
    input_size=input_size,
    epochs=epochs,
    batch_size=batch_size,
    num_workers=num_workers,
    widen_factor=widen_factor,
    deepen_factor=deepen_factor,
)

square = (input_size, input_size)
pack = dict(type="mmdet.PackDetInputs", meta_keys=())
weak = dict(type="mmssl.FastMosaic", img_scale=square, prob=0, scaling_ratio_range=(1, 1), max_rotate_degree=5)
strong = dict(
    type="mmssl.FastMosaic", img_scale=square, center_ratio_range=(1, 1), max_translate_ratio=0.5, mixup_prob=0.2
)
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="mmdet.Resize", scale=square, keep_ratio=True),
    dict(type="mmdet.Pad", size_divisor=128, pad_val=dict(img=114)),
    dict(type="mmdet.PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]

images = dict(type="mmssl.PseudoLabelDataset", data_root=data_root, metainfo=dict(classes=classes))
train = dict(**images, ann_file="labeled/annotations/instance_train.json", data_prefix=dict(img="labeled/train/"))
val = dict(**images, ann_file="labeled/annotations/instance_val.json", data_prefix=dict(img="labeled/val/"))
test = dict(**images, ann_file="labeled/annotations/instance_test.json", data_prefix=dict(img="labeled/test/"))
loader = dict(num_workers=num_workers, persistent_workers=True, pin_memory=True)
train_dataloader = dict(
    **loader,
    batch_size=batch_size,
    sampler=dict(type="DefaultSampler", shuffle=True),
    collate_fn=dict(type="yolov5_collate"),
    dataset=dict(
        type="ConcatDataset",
        datasets=[dict(**train, pipeline=[weak, pack]), dict(**val, pipeline=[weak, pack])],
    ),
)
# A run validates on its own hold-out, and takes only the pipeline from here.
val_dataloader = dict(
    **loader,
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**val, test_mode=True, pipeline=test_pipeline),
)
val_evaluator = dict(type="mmssl.PerClassIoUMetric", ious=dict(Car=0.7, Truck=0.7, Tram=0.7))
test_dataloader = dict(val_dataloader, dataset=dict(**test, test_mode=True, pipeline=test_pipeline))
test_evaluator = val_evaluator

optim_wrapper = dict(
    type="mmssl.TunedOptimWrapper",
    constructor="YOLOv7OptimWrapperConstructor",
    optimizer=dict(
        type="SGD", lr=0.01, momentum=0.937, weight_decay=5e-4, nesterov=True, batch_size_per_gpu=batch_size
    ),
    nominal_batch=64,
    batch_size_per_gpu=batch_size,
)
default_hooks = dict(
    param_scheduler=dict(
        type="YOLOv5ParamSchedulerHook",
        scheduler_type="cosine",
        lr_factor=0.2,
        max_epochs=epochs,
        warmup_epochs=3,
        warmup_mim_iter=0,
    )
)
ema = dict(type="mmssl.StepEMAHook", ema_type="ExpMomentumEMA", momentum=0.0001, update_buffers=True, priority=49)
custom_hooks = [ema, dict(type="mmdet.PipelineSwitchHook", switch_epoch=200, switch_pipeline=[strong, pack])]

train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    max_epochs=epochs,
    val_interval=10,
    unlabeled=data_root + "unlabel/",
    max_pool=160_000,
    holdout=0.1,  # "fold" gives the paper's exact split, which has no hold-out
    num_folds=5,
    rotate_folds=True,
    foundation=False,
    num_rounds=5,
    round_epochs=200,
    labeled_share=None,
    labeled_finish=0,
    oversample_rare=False,
    average_rounds=False,
    round_overrides=dict(
        optim_wrapper=dict(optimizer=dict(lr=0.02)),
        default_hooks=dict(param_scheduler=dict(lr_factor=0.1, warmup_epochs=3, warmup_momentum=0.8)),
        custom_hooks=[ema],
        train_dataloader=dict(
            dataset=dict(pipeline=[dict(type="RandomChoice", transforms=[[weak], [strong]], prob=[0.5, 0.5]), pack])
        ),
    ),
    rpg=dict(
        sizes=(1536, 1664, 1792, 1920, 2048),
        size_weights=(1, 2, 3, 2, 1),
        flip=False,
        screen=False,
        soft=False,
        fusion=dict(type="mmssl.EnsembleBoxesFusion"),
        filter=dict(
            num_images=12_000,
            box_thresholds=dict(Pedestrian=0.4, Cyclist=0.4, Car=0.2, Truck=0.2, Tram=0.1, Tricycle=0.1),
            uncertain_thresholds=False,
        ),
        batch_size=batch_size,
    ),
    # Later rounds solve for the image thresholds that keep 12,000 images.
    first_rpg=dict(
        filter=dict(
            image_thresholds=dict(Pedestrian=0.938, Cyclist=0.955, Car=0.98, Truck=0.968, Tram=0.968, Tricycle=0.7)
        )
    ),
)
