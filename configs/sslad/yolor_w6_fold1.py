_base_ = ["../_base_/models/yolor_w6.py", "../_base_/sslad.py"]

work_dir = "work_dirs/sslad_yolor_w6"
train_cfg = dict(stages=["teacher_1"])
