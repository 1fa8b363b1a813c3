"""Registers the parts of `mmssl.labels`, which do not import MMEngine themselves."""

from mmssl.labels.fusion import EnsembleBoxesFusion, WeightedBoxesFusion
from mmssl.labels.thresholds import ClassThresholdFilter
from mmssl.registry import TASK_UTILS

for _part in (ClassThresholdFilter, EnsembleBoxesFusion, WeightedBoxesFusion):
    TASK_UTILS.register_module(module=_part)
