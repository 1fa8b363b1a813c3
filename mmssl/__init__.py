"""Semi-supervised object detection for MMDetection and MMYOLO. Importing this does not load torch."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmssl.compat.operators import supply_operators

if TYPE_CHECKING:
    from mmssl.deploy.detector import Detector

__version__ = "0.4.0"
__all__ = ["__version__", "fit", "fuse_boxes", "load"]
_SLOW_TO_IMPORT = dict(fit="mmssl.api", fuse_boxes="mmssl.fusion.wbf")

supply_operators()


def load(weights: str | Path, config: str | Path | None = None) -> Detector:
    """The detector in a run's `best.pth`. Only weights that need the user's own code, or are older, need `config`."""
    from mmssl.compat.stack import check_stack

    check_stack()
    from mmssl.deploy.detector import Detector

    return Detector(weights, config)


def __getattr__(name: str) -> Any:
    if name in _SLOW_TO_IMPORT:
        return getattr(importlib.import_module(_SLOW_TO_IMPORT[name]), name)
    raise AttributeError(f"module 'mmssl' has no attribute {name!r}")
