_base_ = "detector.py"

work_dir = "work_dirs/demo"
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled=_base_.data_root + "pool/",
    pool_truth=_base_.data_root + "pool.json",
    foundation=False,  # so that the demo downloads nothing
    baseline=True,
)
