_base_ = ["scenes.py", "../_base_/models/yolor_p6.py"]

input_size = 256  # crops must be multiples of the largest stride
narrow = dict(widen_factor=0.125, deepen_factor=0.1)
model = dict(backbone=narrow, neck=narrow, bbox_head=dict(widen_factor=0.125, loss_cls=dict(loss_weight=2.5)))
