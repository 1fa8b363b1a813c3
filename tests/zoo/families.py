"""One config of each family of box detectors that MMDetection 3.3 and MMYOLO 0.6 ship, by its folder."""

MMDET = """
atss/atss_r50_fpn_1x_coco.py
autoassign/autoassign_r50-caffe_fpn_1x_coco.py
carafe/faster-rcnn_r50_fpn-carafe_1x_coco.py
cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py
cascade_rpn/cascade-rpn_faster-rcnn_r50-caffe_fpn_1x_coco.py
centernet/centernet_r18_8xb16-crop512-140e_coco.py
centripetalnet/centripetalnet_hourglass104_16xb6-crop511-210e-mstest_coco.py
conditional_detr/conditional-detr_r50_8xb2-50e_coco.py
cornernet/cornernet_hourglass104_8xb6-210e-mstest_coco.py
crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman.py
dab_detr/dab-detr_r50_8xb2-50e_coco.py
dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py
dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py
ddod/ddod_r50_fpn_1x_coco.py
ddq/ddq-detr-4scale_r50_8xb2-12e_coco.py
deformable_detr/deformable-detr_r50_16xb2-50e_coco.py
detectors/detectors_cascade-rcnn_r50_1x_coco.py
detr/detr_r18_8xb2-500e_coco.py
dino/dino-4scale_r50_8xb2-12e_coco.py
double_heads/dh-faster-rcnn_r50_fpn_1x_coco.py
dyhead/atss_r50_fpn_dyhead_1x_coco.py
dynamic_rcnn/dynamic-rcnn_r50_fpn_1x_coco.py
efficientnet/retinanet_effb3_fpn_8xb4-crop896-1x_coco.py
empirical_attention/faster-rcnn_r50-attn0010_fpn_1x_coco.py
fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py
faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py
fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py
foveabox/fovea_r50_fpn_4xb4-1x_coco.py
fpg/retinanet_r50_fpg_crop640_50e_coco.py
free_anchor/freeanchor_r50_fpn_1x_coco.py
fsaf/fsaf_r50_fpn_1x_coco.py
gfl/gfl_r50_fpn_1x_coco.py
ghm/retinanet_r50_fpn_ghm-1x_coco.py
glip/glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco.py
gn+ws/faster-rcnn_r50_fpn_gn-ws-all_1x_coco.py
grid_rcnn/grid-rcnn_r50_fpn_gn-head_1x_coco.py
groie/faste-rcnn_r50_fpn_groie_1x_coco.py
grounding_dino/grounding_dino_r50_scratch_8xb2_1x_coco.py
guided_anchoring/ga-retinanet_r50_fpn_1x_coco.py
hrnet/fcos_hrnetv2p-w18-gn-head_4xb4-1x_coco.py
lad/lad_r50-paa-r101_fpn_2xb8_coco_1x.py
ld/ld_r18-gflv1-r101_fpn_1x_coco.py
legacy_1.x/retinanet_r50_fpn_1x_coco_v1.py
libra_rcnn/libra-faster-rcnn_r50_fpn_1x_coco.py
mm_grounding_dino/grounding_dino_swin-t_finetune_8xb4_20e_cat.py
nas_fcos/nas-fcos_r50-caffe_fpn_nashead-gn-head_4xb4-1x_coco.py
nas_fpn/retinanet_r50_nasfpn_crop640-50e_coco.py
paa/paa_r50_fpn_1x_coco.py
pafpn/faster-rcnn_r50_pafpn_1x_coco.py
pisa/faster-rcnn_r50_fpn_pisa_1x_coco.py
pvt/retinanet_pvt-t_fpn_1x_coco.py
regnet/retinanet_regnetx-800MF_fpn_1x_coco.py
reppoints/reppoints-moment_r50_fpn_1x_coco.py
res2net/faster-rcnn_res2net-101_fpn_2x_coco.py
resnest/faster-rcnn_s50_fpn_syncbn-backbone+head_ms-range-1x_coco.py
resnet_strikes_back/retinanet_r50-rsb-pre_fpn_1x_coco.py
retinanet/retinanet_r18_fpn_1x_coco.py
rtmdet/rtmdet_tiny_8xb32-300e_coco.py
sabl/sabl-retinanet_r50_fpn_1x_coco.py
scratch/faster-rcnn_r50-scratch_fpn_gn-all_6x_coco.py
soft_teacher/soft-teacher_faster-rcnn_r50-caffe_fpn_180k_semi-0.1-coco.py
sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py
ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py
swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py
tood/tood_r50_fpn_1x_coco.py
tridentnet/tridentnet_r50-caffe_1x_coco.py
vfnet/vfnet_r50_fpn_1x_coco.py
yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py
yolof/yolof_r50-c5_8xb8-1x_coco.py
yolox/yolox_tiny_8xb8-300e_coco.py
"""
MMYOLO = """
ppyoloe/ppyoloe_plus_s_fast_8xb8-80e_coco.py
rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py
yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py
yolov6/yolov6_n_syncbn_fast_8xb32-400e_coco.py
yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py
yolov8/yolov8_n_mask-refine_syncbn_fast_8xb16-500e_coco.py
yolox/yolox_tiny_fast_8xb8-300e_coco.py
"""
FAMILIES = {
    f"{package}-{file.partition('/')[0]}": f"{package}::{file}"
    for package, files in (("mmdet", MMDET), ("mmyolo", MMYOLO))
    for file in files.split()
}

# The other folders of configs.
NO_FAMILIES = {
    "only with masks": "albu_example boxinst condinst convnext deepfashion gcnet gn htc instaboost lvis mask2former "
    "mask_rcnn maskformer ms_rcnn panoptic_fpn point_rend queryinst scnet seesaw_loss selfsup_pretrain "
    "simple_copy_paste solo solov2 strong_baselines yolact",
    "trackers": "bytetrack deepsort mask2former_vis masktrack_rcnn ocsort qdtrack reid sort strongsort",
    "detectors from above on other data": "cityscapes dsdl objects365 openimages pascal_voc v3det wider_face",
    "detectors from above, built by other packages": "misc razor timm_example",
    "no detectors": "_base_ common deploy rpn",
}

# What `check` says of those that do not run on a CPU.
REFUSED = {
    "mmdet-carafe": "carafe",
    "mmdet-crowddet": "multi_instance_assigner",  # which fails on an image with a single box
    "mmdet-fast_rcnn": "proposal_file",
    "mmdet-guided_anchoring": "masked_conv|masked_im2col|deform_conv",
    "mmdet-soft_teacher": "semi-supervised",
    "mmdet-ssd": "'SSDHead' object has no attribute 'loss_cls'",  # MMDetection 3.3 cannot predict with it
}
_COMPILED = "cascade_rpn centripetalnet cornernet dcn dcnv2 ddod detectors dyhead nas_fcos pisa reppoints tood vfnet"
_PROMPTED = "glip grounding_dino mm_grounding_dino"  # MMDetection calls a method that transformers 5 has dropped
REFUSED_ON_THE_CURRENT_STACK = {
    f"mmdet-{name}": reason
    for names, reason in [(_COMPILED, "compiled operator"), (_PROMPTED, "batch_encode_plus")]
    for name in names.split()
}
