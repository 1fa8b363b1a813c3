_base_ = "csp_yolo.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=128),
    backbone=dict(arch="yolov4_p7"),
    neck=dict(arch="yolov4_p7"),
    bbox_head=dict(arch="yolov4_p7"),
)
