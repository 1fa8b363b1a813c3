"""mmcv-lite has no `mmcv._ext`, without which `mmdet.models` and `mmdet.datasets` cannot be imported."""

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path


class _OperatorFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "mmcv._ext":
            return None
        return spec_from_file_location(name, Path(__file__).with_name("torchvision_ext.py"))


def supply_operators() -> None:
    """Offer our stand-in as the last resort, so that a compiled mmcv always wins."""
    if _OperatorFinder not in sys.meta_path:
        sys.meta_path.append(_OperatorFinder)
    # mmcv and MMEngine ask for the operators with this function, which Python 3.14 has removed.
    vars(pkgutil).setdefault("find_loader", lambda name: getattr(find_spec(name), "loader", None))
