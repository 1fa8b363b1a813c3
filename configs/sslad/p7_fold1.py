_base_ = "p7_self_training.py"

train_cfg = dict(stages=["teacher_1"])
