_base_ = ["../_base_/models/yolov4_p6.py", "../_base_/sslad.py"]

work_dir = "work_dirs/sslad_p6"
default_hooks = dict(param_scheduler=dict(warmup_momentum=0.9))
train_cfg = dict(stages=["teacher_1"])
