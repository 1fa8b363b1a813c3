# What `mmssl fit` builds on: the road detector, taught for one round by itself and by the head on DINOv2.
_base_ = "../roads/detector.py"

val_evaluator = test_evaluator = dict(ious=None)
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    teachers=[dict(), "mmssl::teachers/dinov2.py"],
    num_folds=1,
    num_rounds=1,
    baseline=True,
)
