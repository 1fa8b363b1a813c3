_base_ = "csp_yolo.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=64),
    backbone=dict(arch="yolor_e6"),
    neck=dict(arch="yolor_e6"),
    bbox_head=dict(arch="yolor_e6"),
)
