"""Registers the parts of `fusion` and `selection`, which do not import MMEngine themselves."""

from mmssl.fusion.wbf import EnsembleBoxesFusion, WeightedBoxesFusion
from mmssl.registry import TASK_UTILS
from mmssl.selection.thresholds import ClassThresholdFilter

for _part in (ClassThresholdFilter, EnsembleBoxesFusion, WeightedBoxesFusion):
    TASK_UTILS.register_module(module=_part)
