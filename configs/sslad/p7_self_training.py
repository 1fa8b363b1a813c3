_base_ = ["../_base_/models/yolov4_p7.py", "../_base_/sslad.py"]

work_dir = "work_dirs/sslad_p7"
default_hooks = dict(param_scheduler=dict(warmup_momentum=0.9))
model = dict(backbone=dict(with_cp="auto"))
