"""Scaled-YOLOv4 (arXiv 2011.08036) and YOLOR (arXiv 2105.04206), as parts for MMYOLO's `YOLODetector`."""

from mmssl.models.yolo.backbone import CSPBackbone
from mmssl.models.yolo.head import CSPHead
from mmssl.models.yolo.neck import CSPNeck

__all__ = ["CSPBackbone", "CSPHead", "CSPNeck"]
