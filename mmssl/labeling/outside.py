"""Predictions from outside the ensemble, as further sources in its fusion."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mmssl.errors import MmsslError
from mmssl.io.boxes import look_normalised
from mmssl.io.ids import normal_id
from mmssl.io.naming import image_ids
from mmssl.io.records import Detections, Id, PoolImage
from mmssl.io.results import read_result_file
from mmssl.labeling.store import StoredVotes


def outside_votes(
    path: str, weight: float, images: Iterable[PoolImage], positional: bool, category_ids: Sequence[Id]
) -> StoredVotes:
    """An image that the file does not mention is one on which the model found nothing."""
    results = read_result_file(path)
    scores = results.detections.scores
    if look_normalised(results.detections.boxes) or ((scores < 0) | (scores > 1)).any():
        raise MmsslError(f"{path} must hold boxes in pixels and scores from 0 to 1.")
    if not (ids := image_ids(results, images, positional)):
        example = next(iter(images))
        raise MmsslError(
            f"{path} names none of the images. Its records need a file_name such as {example.file_name!r}, or an "
            f"image_id such as {example.id!r}."
        )
    by_id = results.under(ids).by_image(category_ids)
    return lambda image: (by_id.get(normal_id(image.id), Detections()), weight)
