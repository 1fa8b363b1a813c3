"""Predictions from outside the ensemble, as further sources in its fusion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mmssl.errors import MmsslError
from mmssl.io.boxes import look_normalised
from mmssl.io.ids import normal_id
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Detections, Id, PoolImage
from mmssl.io.results import read_result_file
from mmssl.labeling.store import PredictionStore, Source


@dataclass
class Outside:
    """COCO results from any model, with the labelled set's category ids.

    Args:
        results: For the pool. `image_id` is the image's id or its file name.
        holdout: The same model's results for the hold-out, so that precision is measured on the whole fusion.
        weight: Beside 1 for each teacher.
    """

    results: str
    holdout: str | None = None
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not self.weight > 0:
            raise MmsslError(f"The weight of {self.results} must be positive, not {self.weight}.")


def results_source(path: str, weight: float, pool: PoolIndex, category_ids: Sequence[Id]) -> Source:
    """An image that the file does not mention is one on which the model found nothing."""
    results = read_result_file(path)
    scores = results.detections.scores
    if look_normalised(results.detections.boxes) or ((scores < 0) | (scores > 1)).any():
        raise MmsslError(f"{path} must hold boxes in pixels and scores from 0 to 1.")
    by_id = results.by_image(category_ids)

    def find(image: PoolImage) -> Detections | None:
        return by_id.get(normal_id(image.id), by_id.get(image.file_name))

    if all(find(image) is None for shard in pool.shards for image in pool.read(shard).values()):
        example = pool.read(pool.shards[0])[0]
        raise MmsslError(
            f"{path} names none of the images. Its image_id must be an id such as {example.id!r} or a file name "
            f"such as {example.file_name!r}."
        )
    return lambda shard, images: {index: (find(image) or Detections(), weight) for index, image in images.items()}


def stored_source(store: PredictionStore, weight: float) -> Source:
    """An earlier labelling's fused detections, which cost no forward pass."""
    return lambda shard, images: {
        index: (outcome.fused, weight) for index, outcome in store.read(store.final, shard).items()
    }
