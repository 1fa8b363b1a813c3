"""Semi-supervised object detection for MMDetection and MMYOLO. Importing this does not load torch."""

from typing import Any

from mmssl.compat.operators import supply_operators

__version__ = "0.4.0"
__all__ = ["__version__", "fuse_boxes"]

supply_operators()


def __getattr__(name: str) -> Any:
    if name == "fuse_boxes":  # on demand, since numba is slow to import
        from mmssl.fusion.wbf import fuse_boxes

        return fuse_boxes
    raise AttributeError(f"module 'mmssl' has no attribute {name!r}")
