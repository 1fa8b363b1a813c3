# One ordinary teacher and the head on DINOv2, for one round.
_base_ = "detector.py"

work_dir = "work_dirs/aquarium"
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled=_base_.data_root + "annotations/unlabeled.json",
    image_dir=_base_.data_root + "images/",
    teachers=[dict(), "mmssl::teachers/dinov2.py"],
    num_folds=1,
    num_rounds=1,
    baseline=True,
)
