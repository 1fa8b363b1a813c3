_base_ = "detector.py"

work_dir = "work_dirs/demo"
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled=_base_.data_root + "pool/",
    pool_truth=_base_.data_root + "pool.json",
    num_folds=5,
    num_teachers=3,
    num_rounds=2,
    rotate_folds=False,
    baseline=True,
)
