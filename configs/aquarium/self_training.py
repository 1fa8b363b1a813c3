_base_ = "detector.py"

work_dir = "work_dirs/aquarium"
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled=_base_.data_root + "annotations/unlabeled.json",
    image_dir=_base_.data_root + "images/",
    baseline=True,
)
