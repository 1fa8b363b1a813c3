# The foundation teacher where there is a GPU: a backbone four times as large, on a larger input.
_base_ = "dinov2.py"

input_size = 700
model = dict(
    backbone=dict(
        name="vit_base_patch14_dinov2", init_cfg=dict(checkpoint="hf://timm/vit_base_patch14_dinov2.lvd142m")
    ),
    cache_mb=4096,
)
