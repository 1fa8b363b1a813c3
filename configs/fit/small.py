# What `mmssl fit` builds on: the road detector, under the loop's defaults and beside its baseline.
_base_ = "../roads/detector.py"

val_evaluator = test_evaluator = dict(ious=None)
train_cfg = dict(type="mmssl.SelfTrainingLoop", baseline=True)
