# The two lines, on a stock MMYOLO config. This one reads COCO from data/coco/.
_base_ = "mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py"
custom_imports = dict(imports=["mmssl"])
train_cfg = dict(type="mmssl.SelfTrainingLoop", unlabeled="data/coco/unlabeled2017/")
