"""COCO result files: a JSON list of `{image_id, category_id, bbox, score}`, perhaps with a `file_name`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.boxes import rows_by_image, too_many_boxes, xywh_to_xyxy, xyxy_to_xywh
from mmssl.io.coco import shared_id_fault, write_array
from mmssl.io.files import invalid_json, listing, raise_faults, read_text
from mmssl.io.ids import normal_id, spelt_id
from mmssl.io.ownership import sealed_write
from mmssl.io.records import Detections, Id


class _Result(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: int | float | str
    category_id: int | float | str
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None


class _Image(msgspec.Struct):
    id: int | float | str
    file_name: str | None = None


class _ScoredCoco(msgspec.Struct):
    """A COCO file whose annotations have scores, such as pseudo-labels."""

    annotations: list[_Result]
    images: list[_Image] = []


_DECODER = msgspec.json.Decoder(list[_Result] | _ScoredCoco, strict=False)


@dataclass(frozen=True)
class ResultFile:
    """A file's detections under its own ids.

    `image_ids` and `category_ids` map each normal id to its first spelling. `images` and the detections' labels are
    positions in them. `names` has the file name of each normal image id, where the file gives them all.
    """

    path: str | Path
    image_ids: dict[Id, Id]
    category_ids: dict[Id, Id]
    images: np.ndarray
    detections: Detections
    names: dict[Id, str]

    def under(self, ids: Mapping[Id, Id]) -> ResultFile:
        """With each of its normal image ids replaced by the one in `ids`. Images that have none there are left out."""
        kept = np.array([id_ in ids for id_ in self.image_ids], bool)
        image_ids, positions = _number([ids[id_] for id_ in self.image_ids if id_ in ids])
        rows = kept[self.images]
        images = positions[(kept.cumsum() - 1)[self.images[rows]]]
        names = {normal_id(ids[id_]): name for id_, name in self.names.items() if id_ in ids}
        return replace(self, image_ids=image_ids, images=images, detections=self.detections[rows], names=names)

    def by_image(self, category_ids: Sequence[Id], image_ids: Iterable[Id] | None = None) -> dict[Id, Detections]:
        """See `read_results`."""
        label_of = {normal_id(id_): label for label, id_ in enumerate(category_ids)}
        faults = []
        if unknown := [id_ for id_ in self.category_ids if id_ not in label_of]:
            faults.append(
                f"category_id {listing(unknown, 10)} is not among the annotations' ids {listing(category_ids)}. "
                "Write the results with those ids."
            )
        if image_ids is not None:
            known = dict.fromkeys(map(normal_id, image_ids))
            if unknown := [id_ for id_ in self.image_ids if id_ not in known]:
                faults.append(
                    f"image_id {listing(unknown, 5)} is not among the images, whose ids are {listing(known, 5)}. "
                    "Check that both files belong to the same split."
                )
        rows = dict(zip(self.image_ids, rows_by_image(self.images, len(self.image_ids))))
        for id_, own in rows.items():
            faults += too_many_boxes(id_, len(own))
        raise_faults(self.path, faults)
        labels = np.array([label_of[id_] for id_ in self.category_ids], np.int64)[self.detections.labels]
        detections = Detections(self.detections.boxes, self.detections.scores, labels)
        return {id_: detections[own] for id_, own in rows.items()}


def read_results(
    path: str | Path, category_ids: Sequence[Id], image_ids: Iterable[Id] | None = None
) -> dict[Id, Detections]:
    """Each image's detections in float64, by `normal_id`, with labels that index `category_ids`.

    An image without detections is absent. An id outside `category_ids`, or outside `image_ids`, is an error.
    """
    return read_result_file(path).by_image(category_ids, image_ids)


def read_result_file(path: str | Path) -> ResultFile:
    """Read a file whose categories are not known beforehand."""
    records, names = _decode(path)
    count = len(records)
    xywh = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), records)), np.float64, 4 * count).reshape(-1, 4)
    scores = np.fromiter(map(attrgetter("score"), records), np.float64, count)
    if not (np.isfinite(xywh).all() and np.isfinite(scores).all()):
        rows = np.flatnonzero(~(np.isfinite(xywh).all(axis=1) & np.isfinite(scores))).tolist()
        raise MmsslError(f"{path}: records [{listing(rows, 5)}] hold NaN or infinity. Check the model that made them.")
    image_ids, images = _number(list(map(attrgetter("image_id"), records)))
    category_ids, labels = _number(list(map(attrgetter("category_id"), records)))
    return ResultFile(path, image_ids, category_ids, images, Detections(xywh_to_xyxy(xywh), scores, labels), names)


def write_results(
    path: str | Path,
    items: Iterable[tuple[Id, Detections] | tuple[Id, Detections, str | None]],
    category_ids: Sequence[Id],
) -> None:
    """Stream images' ids and detections, and perhaps file names, into a result file. Numbers are not rounded."""

    def records(image_id: Id, found: Detections, name: str | None = None) -> list[_Result]:
        rows = zip(found.labels.tolist(), xyxy_to_xywh(found.boxes).tolist(), found.scores.tolist())
        return [_Result(image_id, category_ids[label], box, score, name) for label, box, score in rows]

    with sealed_write(path) as file:
        write_array(file, (records(*item) for item in items))


def _decode(path: str | Path) -> tuple[list[_Result], dict[Id, str]]:
    text = read_text(path, limits.MAX_FILE_BYTES)
    try:
        content = _DECODER.decode(text)
    except msgspec.ValidationError as error:
        raise MmsslError(
            f"{path} is not a COCO result file: {error}. It must be a list of records with 'image_id', "
            "'category_id', 'bbox' (x, y, width, height) and 'score'."
        ) from error
    except (msgspec.DecodeError, RecursionError) as error:
        position = re.search(r"\(byte (\d+)\)", str(error))
        raise invalid_json(path, error, text, int(position[1]) if position else len(text)) from error
    if isinstance(content, list):
        records, pairs = content, dict.fromkeys(map(attrgetter("image_id", "file_name"), content))
    else:
        records, pairs = content.annotations, dict.fromkeys(map(attrgetter("id", "file_name"), content.images))
    if not all(name for _, name in pairs):
        return records, {}
    names: dict[Id, str] = {}
    for id_, name in pairs:
        if names.setdefault(normal_id(id_), name) != name:
            raise MmsslError(f"{path}: {shared_id_fault(id_, names[normal_id(id_)], name)}")
    return records, names if names.keys() >= set(map(normal_id, {record.image_id for record in records})) else {}


def _number(ids: list[Id | float]) -> tuple[dict[Id, Id], np.ndarray]:
    """The first spelling of each normal id, and the position of each of `ids` among those."""
    spellings: dict[Id, Id] = {}
    positions: dict[Id, int] = {}
    lookup = {}
    for id_ in dict.fromkeys(ids):
        key = normal_id(id_)
        spellings.setdefault(key, spelt_id(id_))
        lookup[id_] = positions.setdefault(key, len(positions))
    return spellings, np.fromiter(map(lookup.__getitem__, ids), np.int64, len(ids))
