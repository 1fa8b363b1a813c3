# Three fold teachers and two rounds on hard labels, without a foundation teacher.
_base_ = "detector.py"

work_dir = "work_dirs/roads_folds"
crops, pack = _base_.train_pipeline
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled=_base_.data_root + "annotations/unlabeled.json",
    image_dir=_base_.data_root + "images/",
    num_folds=5,
    num_teachers=3,
    adapt_share=False,
    round_steps=875,
    foundation=False,
    rpg=dict(soft=False, prune=False),
    # A student needs more freedom than its teachers to take in what their fusion knows. The baseline gets it too.
    round_overrides=dict(
        model=dict(backbone=dict(frozen_stages=1)),
        train_dataloader=dict(dataset=dict(pipeline=[dict(crops, scaling_ratio_range=(0.5, 2.0)), pack])),
    ),
    baseline=True,
)
