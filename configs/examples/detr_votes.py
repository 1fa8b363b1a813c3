# The road detector as teacher 1, and a COCO detector from the hub beside it. It has no tricycles, and no vote on them.
_base_ = "../roads/self_training.py"

work_dir = "work_dirs/roads_detr"
train_cfg = dict(
    teachers=[dict(), dict(checkpoint="hf://facebook/detr-resnet-50", classes=dict(motorcycle="motorbike"))]
)
