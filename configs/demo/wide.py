# The demo's detector at twice the width.
_base_ = "detector.py"

widths = [128, 256]
model = dict(
    backbone=dict(arch_ovewrite=[[width, 2 * width, 1, True, False] for width in (32, 64, 128)]),
    neck=dict(in_channels=widths, out_channels=widths),
    bbox_head=dict(head_module=dict(in_channels=widths)),
)
