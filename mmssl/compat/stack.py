"""One clear message for a stack that cannot work, in place of assertions deep inside imports."""

from __future__ import annotations

import atexit
import gc
import importlib
from functools import cache

from mmssl.errors import MmsslError

_WITHOUT_MMCV = 'Install it from a clone of mmssl with: pip install ".[lite]"'
_MISSING = {"mmdet": 'Run: pip install "mmdet>=3.3,<3.4"', "mmyolo": "Run: pip install mmyolo==0.6.0"}


def check_stack(needs_mmyolo: bool = False) -> dict[str, str]:
    """Import the stack and return its versions."""
    versions = {}
    for name in ("torch", "cv2", "mmengine", "mmcv", "mmdet", *["mmyolo"] * needs_mmyolo):
        try:
            versions[name] = importlib.import_module(name).__version__
        except ImportError as error:
            if "libGL" in str(error):
                remedy = "Run: pip uninstall -y opencv-python && pip install --force-reinstall opencv-python-headless"
            else:
                remedy = _MISSING.get(name, _WITHOUT_MMCV)
            raise MmsslError(f"Cannot import {name}: {error}. {remedy}") from error
        except AssertionError as error:  # how MMDetection and MMYOLO reject a version
            raise MmsslError(
                f"{name} rejects the installed stack: {error} Run `mim install mmcv==2.0.1`, or without a compiler "
                "`pip uninstall -y mmcv && pip install mmcv-lite==2.0.1`. MMDetection's own configs need no MMYOLO."
            ) from error
    return versions


@cache
def settle_stack() -> None:
    """MMEngine collects garbage for every data set that it builds, which takes half a second among the stack's objects.

    This imports them and takes them out of the collector's sight, for a process that keeps them to its end.
    """
    for name in ("mmdet.models", "mmdet.datasets", "mmdet.engine"):
        importlib.import_module(name)
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton would list all its objects as leaked
