"""One clear message for a stack that cannot work, in place of assertions deep inside imports."""

from __future__ import annotations

import importlib

from mmssl.errors import MmsslError

_WITHOUT_MMCV = 'Install it from a clone of mmssl with: pip install ".[lite]"'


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
                remedy = _WITHOUT_MMCV
            raise MmsslError(f"Cannot import {name}: {error}. {remedy}") from error
        except AssertionError as error:  # how MMDetection and MMYOLO reject a version
            raise MmsslError(
                f"{name} rejects the installed stack: {error} Run `mim install mmcv==2.0.1`, or without a compiler "
                "`pip uninstall -y mmcv && pip install mmcv-lite==2.0.1`. MMDetection's own configs need no MMYOLO."
            ) from error
    return versions
