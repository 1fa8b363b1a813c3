"""An input size that follows each image's own. It is in MMDetection's registry, beside the model that uses it."""

from __future__ import annotations

from mmdet.datasets.transforms import Resize
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class BoundedResize(Resize):
    """Brings the long side to `long_side`, but enlarges by at most `most_growth`. The result is scaled by `zoom`."""

    def __init__(self, long_side: int, most_growth: float, zoom: float = 1) -> None:
        super().__init__(scale=long_side, keep_ratio=True)
        self.long_side, self.most_growth, self.zoom = long_side, most_growth, zoom

    def transform(self, results: dict) -> dict:
        side = min(self.long_side, self.most_growth * max(results["img"].shape[:2])) * self.zoom
        self.scale = (round(side),) * 2
        return super().transform(results)
