"""COCO annotation files, read and written."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TypeVar

import msgspec

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.boxes import xyxy_to_xywh
from mmssl.io.classes import Category
from mmssl.io.draft import Draft, DraftBox, DraftImage
from mmssl.io.files import invalid_json, listing, reading
from mmssl.io.ids import normal_id, spelt_id
from mmssl.io.ownership import sealed_write
from mmssl.io.paths import ImageFinder, path_text
from mmssl.io.records import Annotations, Id, LabeledImage

_EXTRAS = "mmssl_extras"
_Record = TypeVar("_Record")
_Side = Annotated[float, msgspec.Meta(ge=0, le=limits.MAX_IMAGE_PIXELS)]
_ENCODER = msgspec.json.Encoder(enc_hook=lambda numpy_value: numpy_value.tolist())


class _Category(msgspec.Struct):
    id: int | float | str
    name: str | int
    supercategory: Any = None


class _Image(msgspec.Struct):
    id: int | float | str
    file_name: str = ""
    width: _Side | None = None
    height: _Side | None = None


class _Annotation(msgspec.Struct):
    image_id: int | float | str
    category_id: int | float | str
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    score: float | None = None
    chance: float | None = None


def read_coco(path: Path, image_dir: str | Path | None) -> Draft:
    content = _load(path)
    draft = Draft()
    categories = _read_categories(content, draft)
    images = _read_images(content, ImageFinder(image_dir or path.parent, compare_all=True), draft)
    strays: dict[Id, list[int]] = {}
    undeclared: dict[Id, list[int]] = {}
    for index, box in _records(content, "annotations", _Annotation, draft):
        image, category = normal_id(box.image_id), normal_id(box.category_id)
        if image not in images:
            strays.setdefault(image, []).append(index)
        elif category not in categories:
            undeclared.setdefault(category, []).append(index)
        else:
            ignore = bool(box.iscrowd or box.ignore)
            draft.boxes.append(DraftBox(images[image], category, box.bbox, ignore, box.score, box.chance))
    for key, section, unknown in (("image_id", "images", strays), ("category_id", "categories", undeclared)):
        if not any(fault.startswith(section) for fault in draft.faults):  # or they may just follow from that
            draft.faults += [
                f"annotations[{listing(rows, 3)}]: {key} {id_!r} is not among the {section}. Add it, or correct the id."
                for id_, rows in unknown.items()
            ]
    return draft


def shared_id_fault(image_id: object, *file_names: str) -> str:
    return f"image id {image_id!r} stands for two images ({listing(file_names)}). Give each image its own id."


def video_names(videos: Any) -> dict[Id, str]:
    """The names in a file's `videos`, by id. Each file numbers its videos anew, so only names hold across files."""
    records = [video for video in videos if isinstance(video, dict)] if isinstance(videos, list) else []
    names = {normal_id(video.get("id", "")): video.get("name") or video.get("file_name") for video in records}
    return {id_: str(name) for id_, name in names.items() if name}


def name_video(fields: dict[str, Any], videos: dict[Id, str]) -> None:
    if "video_id" in fields and (name := videos.get(normal_id(fields["video_id"]))):
        fields.setdefault("video_name", name)


def _load(path: Path) -> dict[str, Any]:
    try:
        with reading(path, limits.MAX_FILE_BYTES):
            content = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise invalid_json(path, error, error.doc, error.pos) from error
    except (ValueError, RecursionError) as error:
        raise invalid_json(path, error) from error
    if not isinstance(content, dict) or "images" not in content:
        found = f"the keys {listing(content, 10)}" if isinstance(content, dict) else f"a {type(content).__name__}"
        raise MmsslError(
            f"{path} is not a COCO annotation file: it holds {found}, where an object with 'images', 'annotations' "
            "and 'categories' is expected."
        )
    return content


def _records(content: dict[str, Any], section: str, kind: type[_Record], draft: Draft) -> Iterator[tuple[int, _Record]]:
    """A section's well-formed records with their positions. Numbers may be spelt as strings."""
    records = content.get(section) or []
    if not isinstance(records, list):
        draft.faults.append(f"{section!r} must be a list of records.")
        return
    for index, record in enumerate(records):
        try:
            yield index, msgspec.convert(record, kind, strict=False)
        except msgspec.ValidationError as error:
            draft.faults.append(f"{section}[{index}]: {error}. Correct or remove this record: {record!s:.200}")


def _read_categories(content: dict[str, Any], draft: Draft) -> dict[Id, Category]:
    by_id: dict[Id, Category] = {}
    for index, record in _records(content, "categories", _Category, draft):
        category = Category(spelt_id(record.id), str(record.name), str(record.supercategory or ""))
        first = by_id.setdefault(normal_id(record.id), category)
        if first.name != category.name:
            draft.faults.append(
                f"categories[{index}]: id {record.id!r} stands for both {first.name!r} and {category.name!r}. "
                "Give each category its own id."
            )
    draft.categories = list(by_id.values())
    return by_id


def _read_images(content: dict[str, Any], finder: ImageFinder, draft: Draft) -> dict[Id, int]:
    """Add the images to `draft`, and return each normal id's position there."""
    positions: dict[Id, int] = {}
    videos = video_names(content.get("videos"))
    for index, record in _records(content, "images", _Image, draft):
        position = positions.setdefault(normal_id(record.id), len(draft.images))
        if position < len(draft.images):
            first_name = draft.images[position].file_name
            if first_name == record.file_name:
                draft.repairs["repeated image records dropped"] += 1
            else:
                draft.faults.append(f"images[{index}]: {shared_id_fault(record.id, first_name, record.file_name)}")
            continue
        size = (round(record.width), round(record.height)) if record.width and record.height else None
        fields = {key: value for key, value in content["images"][index].items() if key not in _Image.__struct_fields__}
        image = DraftImage(spelt_id(record.id), "", record.file_name, size, fields, fields.pop(_EXTRAS, {}))
        name_video(fields, videos)
        draft.images.append(image)
        try:
            image.path = finder.find(record.file_name) if record.file_name else ""
        except MmsslError as error:
            draft.faults.append(f"images[{index}]: {error}")
    return positions


def write_coco(
    path: str | Path, annotations: Annotations, *, absolute: bool = False, box_fields: dict[str, Any] | None = None
) -> None:
    """Write a COCO file atomically, with the user's ids and image fields. Ignored boxes get `iscrowd=1`.

    With `absolute`, each image's `path` is its `file_name`, so that the file needs no image folder, and its
    `extras` are kept. `box_fields` are added to every annotation.
    """
    categories = [{"id": id_, "name": name} for id_, name in zip(annotations.category_ids, annotations.classes)]
    numbers = count(1)
    with sealed_write(path) as file:
        file.write(b'{"info":{},"categories":')
        write_array(file, [categories])
        file.write(b',"images":')
        write_array(file, ([_image_record(image, absolute)] for image in annotations.images))
        file.write(b',"annotations":')
        boxes = (_box_records(image, annotations.category_ids, numbers) for image in annotations.images)
        write_array(file, ([box | box_fields for box in own] if box_fields else own for own in boxes))
        file.write(b"}")


def write_array(file: BinaryIO, batches: Iterable[list[Any]]) -> None:
    """Stream batches of records into one JSON array, a batch a line."""
    file.write(b"[")
    separator = b"\n"
    for batch in batches:
        if batch:
            file.write(separator + _ENCODER.encode(batch)[1:-1])
            separator = b",\n"
    file.write(b"\n]")


def _image_record(image: LabeledImage, absolute: bool) -> dict[str, Any]:
    file_name = path_text(image.path) if absolute else image.file_name
    own: dict[str, Any] = {"id": image.id, "file_name": file_name, "width": image.width, "height": image.height}
    if absolute and image.extras:
        own[_EXTRAS] = image.extras
    return own | {key: value for key, value in image.fields.items() if key not in own}


def _box_records(image: LabeledImage, category_ids: tuple[Id, ...], numbers: Iterator[int]) -> list[dict[str, Any]]:
    records = [
        {
            "id": next(numbers),
            "image_id": image.id,
            "category_id": category_ids[label],
            "bbox": box,
            "area": box[2] * box[3],
            "iscrowd": int(ignore),
        }
        for box, label, ignore in zip(xyxy_to_xywh(image.boxes).tolist(), image.labels.tolist(), image.ignore.tolist())
    ]
    for key, values in (("score", image.scores), ("chance", image.chances)):
        for record, value in zip(records, () if values is None else values.tolist()):
            record[key] = value
    return records
