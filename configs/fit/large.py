# A ResNet-50 in place of the medium model's ResNet-34, under a still wider neck.
_base_ = "medium.py"

widths = [192] * 3
mapper, pyramid = _base_.model.neck
model = dict(
    backbone=dict(depth=50, init_cfg=dict(checkpoint="hf://timm/resnet50.a1_in1k")),
    neck=[
        dict(mapper, in_channels=[512, 1024, 2048], out_channels=widths[0]),
        dict(pyramid, in_channels=widths, out_channels=widths),
    ],
    bbox_head=dict(head_module=dict(in_channels=widths)),
)
