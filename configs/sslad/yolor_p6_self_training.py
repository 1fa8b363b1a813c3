_base_ = ["../_base_/models/yolor_p6.py", "../_base_/sslad.py"]

work_dir = "work_dirs/sslad_yolor_p6"
