# A teacher with a config of its own, and a student of a quarter of its width.
_base_ = "self_training.py"

work_dir = "work_dirs/demo_narrow"
widths = [32, 64]
model = dict(
    backbone=dict(arch_ovewrite=[[width, 2 * width, 1, True, False] for width in (8, 16, 32)]),
    neck=dict(in_channels=widths, out_channels=widths),
    bbox_head=dict(head_module=dict(in_channels=widths)),
)
train_cfg = dict(teachers=["mmssl::demo/wide.py"], num_rounds=1)
