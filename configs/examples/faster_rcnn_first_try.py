# The cheap first try: one short round from a checkpoint that you have, beside its baseline. Needs no MMYOLO.
_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
custom_imports = dict(imports=["mmssl"])
train_cfg = dict(
    type="mmssl.SelfTrainingLoop",
    unlabeled="data/coco/unlabeled2017/",
    teachers=["work_dirs/faster-rcnn_r50_fpn_1x_coco/epoch_12.pth"],
    num_rounds=1,
    round_steps=20_000,
    baseline=True,
)
