_base_ = ["../_base_/models/yolor_e6.py", "../_base_/sslad.py"]

work_dir = "work_dirs/sslad_yolor_e6"
train_cfg = dict(stages=["teacher_1"])
