# A whole ResNet-34, under a wider neck.
_base_ = "small.py"

widths = [128] * 3
mapper, pyramid = _base_.model.neck
model = dict(
    backbone=dict(
        depth=34,
        num_stages=4,
        strides=(1, 2, 2, 2),
        dilations=(1, 1, 1, 1),
        out_indices=(1, 2, 3),
        frozen_stages=1,
        init_cfg=dict(checkpoint="hf://timm/resnet34.a1_in1k"),
    ),
    neck=[
        dict(mapper, in_channels=[128, 256, 512], out_channels=widths[0]),
        dict(pyramid, in_channels=widths, out_channels=widths),
    ],
    bbox_head=dict(head_module=dict(in_channels=widths)),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
