_base_ = "detector.py"

work_dir = "work_dirs/roads"
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled=_base_.data_root + "annotations/unlabeled.json",
    image_dir=_base_.data_root + "images/",
    num_folds=5,
    num_teachers=3,
    num_rounds=2,
    round_steps=875,
    rotate_folds=False,
    baseline=True,
)
