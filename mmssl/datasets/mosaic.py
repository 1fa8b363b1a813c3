"""Loading, mosaic, affine map, mix-up, colour and flip in one transform."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.structures.bbox import HorizontalBoxes
from numpy.random import rand, randint, uniform

from mmssl.datasets.partners import Partners
from mmssl.datasets.tiles import GREY, ImageCache, Tile, affine, draw, finish_colours, visible_boxes
from mmssl.errors import MmsslError
from mmssl.registry import TRANSFORMS

Pick = Callable[[], dict]


class TiledSample(BaseTransform):
    """The first step of a pipeline, to be followed by `PackDetInputs`. Subclasses lay out the tiles.

    Args:
        img_scale: The sample's width and height.
        scaling_ratio_range: Of the random zoom.
        mixup_prob: The chance that a sample of several tiles is blended with a second one.
        min_area_ratio: A box stays if more than this share of it is seen.
        cache_mb: Memory for decoded images, for all transforms and loader workers of a rank together.
        reuse: Once that memory is full, how many samples a further tile's image serves on average. 1 turns this off.
    """

    def __init__(
        self,
        img_scale: tuple[int, int] = (640, 640),
        scaling_ratio_range: tuple[float, float] = (0.5, 1.5),
        mixup_prob: float = 0.0,
        hsv_gains: tuple[float, float, float] = (0.015, 0.7, 0.4),
        flip_prob: float = 0.5,
        min_area_ratio: float = 0.1,
        cache_mb: float = 1024,
        reuse: int = 16,
    ) -> None:
        self.size_wh = img_scale[0], img_scale[1]
        self.scaling_ratio_range, self.mixup_prob, self.hsv_gains = scaling_ratio_range, mixup_prob, hsv_gains
        self.flip_prob, self.min_area_ratio = flip_prob, min_area_ratio
        self.cache, self.partners = ImageCache.shared(cache_mb), Partners(reuse)

    def lay_out(self, first: dict, pick: Pick) -> list[Tile]:
        raise NotImplementedError

    def transform(self, results: dict) -> dict:
        if "dataset" not in results:
            raise MmsslError(f"{type(self).__name__} needs an MMYOLO data set or mmssl.PseudoLabelDataset.")
        dataset = results.pop("dataset")

        def pick() -> dict:
            if self.cache.overflowed:
                return self.partners.pick(dataset)
            return dataset.get_data_info(randint(len(dataset)))

        tiles = self.lay_out(results, pick)
        image, rows = self._render(tiles)
        if len(tiles) > 1 and rand() < self.mixup_prob:
            other, other_rows = self._render(self.lay_out(pick(), pick))
            share = np.random.beta(8, 8)
            cv2.addWeighted(image, share, other, 1 - share, 0, image)
            rows = np.vstack([rows, other_rows])
        rows = rows[rows[:, 5] == 0]  # MMYOLO's collate function cannot carry ignore flags
        results.update(
            img=finish_colours(image, self.hsv_gains),
            img_shape=image.shape[:2],
            ori_shape=(results["height"], results["width"]),
            gt_bboxes=HorizontalBoxes(rows[:, :4].astype(np.float32)),
            gt_bboxes_labels=rows[:, 4].astype(np.int64),
            gt_ignore_flags=np.zeros(len(rows), bool),
        )
        return results

    def _render(self, tiles: list[Tile]) -> tuple[np.ndarray, np.ndarray]:
        width, height = self.size_wh
        if rand() < self.flip_prob:
            mirror = np.array([[-1, 0, width], [0, 1, 0], [0, 0, 1]])
            tiles = [tile._replace(matrix=mirror @ tile.matrix) for tile in tiles]
        canvas = np.full((height, width, 3), GREY, np.uint8)
        for tile in tiles:
            draw(canvas, tile, self.cache)
        return canvas, np.vstack([visible_boxes(tile, self.size_wh, self.min_area_ratio) for tile in tiles])


@TRANSFORMS.register_module()
class FastMosaic(TiledSample):
    """The geometry of MMYOLO's `Mosaic` and `YOLOv5RandomAffine`, without their double-size canvas.

    Args:
        prob: The chance of a mosaic. Other samples show one image, under the same affine map.
        center_ratio_range: Where the four tiles meet, in units of `img_scale` on the imagined canvas.
    """

    def __init__(
        self,
        prob: float = 1.0,
        center_ratio_range: tuple[float, float] = (0.5, 1.5),
        max_translate_ratio: float = 0.1,
        max_rotate_degree: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.prob, self.center_ratio_range = prob, center_ratio_range
        self.max_translate_ratio, self.max_rotate_degree = max_translate_ratio, max_rotate_degree

    def lay_out(self, first: dict, pick: Pick) -> list[Tile]:
        size, (width, height) = np.array(self.size_wh), self.size_wh
        shift = (0.5 + uniform(-1, 1, 2) * self.max_translate_ratio) * size
        warp = affine(uniform(*self.scaling_ratio_range), shift[0], shift[1], uniform(-1, 1) * self.max_rotate_degree)
        # Each record, with the point of it (as shares of its sides) that lies on the joint.
        if rand() < self.prob:
            joint = ((uniform(*self.center_ratio_range, 2) - 1) * size).tolist()
            anchored = [(first, (1.0, 1.0)), (pick(), (0.0, 1.0)), (pick(), (1.0, 0.0)), (pick(), (0.0, 0.0))]
        else:
            joint, anchored = [0.0, 0.0], [(first, (0.5, 0.5))]
        tiles = []
        for record, anchor in anchored:
            sides = record["width"], record["height"]
            scale = min(width / sides[0], height / sides[1])
            x, y = joint[0] - sides[0] * scale * anchor[0], joint[1] - sides[1] * scale * anchor[1]
            x0, x1 = (min(max((edge - x) / scale, 0.0), float(sides[0])) for edge in (-width, width))
            y0, y1 = (min(max((edge - y) / scale, 0.0), float(sides[1])) for edge in (-height, height))
            tiles.append(Tile(record, (x0, y0, x1, y1), warp @ affine(scale, x, y)))
        return tiles


@TRANSFORMS.register_module()
class CropMosaic(TiledSample):
    """Fills a small sample with one, two or four random crops, each at its own zoom.

    A detector thus trains on small inputs and still sees objects at their size in testing.

    Args:
        long_side: The length of an image's longer side at zoom 1: the size used in testing.
    """

    def __init__(self, long_side: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.long_side = long_side

    def lay_out(self, first: dict, pick: Pick) -> list[Tile]:
        xs, ys = ([0, int(side * uniform(0.3, 0.7)), side] if rand() < 0.5 else [0, side] for side in self.size_wh)
        cells = [(x0, y0, x1, y1) for x0, x1 in pairwise(xs) for y0, y1 in pairwise(ys)]
        return [self._crop(pick() if i else first, np.array(cell)) for i, cell in enumerate(cells)]

    def _crop(self, record: dict, cell: np.ndarray) -> Tile:
        sides = np.array([record["width"], record["height"]])
        scale = np.exp(uniform(*np.log(self.scaling_ratio_range))) * self.long_side / sides.max()
        extent = np.minimum((cell[2:] - cell[:2]) / scale, sides)
        start = rand(2) * (sides - extent)
        if record["instances"] and rand() < 0.5:  # small crops would mostly show background
            box = np.array(record["instances"][randint(len(record["instances"]))]["bbox"])
            start = ((box[:2] + box[2:]) / 2 - uniform(0.2, 0.8, 2) * extent).clip(0, sides - extent)
        (x0, y0), (x1, y1) = start, start + extent
        return Tile(record, (x0, y0, x1, y1), affine(scale, *(cell[:2] - start * scale)))
