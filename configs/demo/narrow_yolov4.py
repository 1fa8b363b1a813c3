_base_ = ["scenes.py", "../_base_/models/yolov4_p5.py"]

narrow = dict(widen_factor=0.125, deepen_factor=0.1)
model = dict(backbone=narrow, neck=narrow, bbox_head=dict(widen_factor=0.125, loss_cls=dict(loss_weight=2.5)))
