_base_ = "yolor_p6_self_training.py"

train_cfg = dict(stages=["teacher_1"])
