# YOLO text labels, a pool of video frames with a folder per clip, and rounds until they stop helping.
_base_ = "mmyolo::rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py"
custom_imports = dict(imports=["mmssl"])

classes = ("car", "bus")
model = dict(
    bbox_head=dict(head_module=dict(num_classes=len(classes))), train_cfg=dict(assigner=dict(num_classes=len(classes)))
)
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(data_root="data/traffic/", ann_file="data.yaml", metainfo=dict(classes=classes))
)
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled="data/traffic/frames/",
    group_pattern=r"clip_\d+",
    num_teachers=3,
    num_rounds=6,
    patience=1,
)
