# A few hundred steps of AdamW, for small detectors on a CPU. A config sets `steps` to change the length.
_base_ = "runtime.py"

steps = 800
written_for = dict(steps=steps)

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
