_base_ = "csp_yolo.py"

model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    backbone=dict(arch="yolov4_p5"),
    neck=dict(arch="yolov4_p5"),
    bbox_head=dict(arch="yolov4_p5"),
)
