"""Listing unlabelled images as a stream, without opening them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.coco import name_video, shared_id_fault, video_names
from mmssl.io.files import ENCODING, invalid_json, listing, reading
from mmssl.io.ids import Claims, UniqueIds, normal_id, spelt_id
from mmssl.io.paths import ImageFinder, is_text, path_text
from mmssl.io.records import PoolImage

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".jp2")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264"),
)
_MEDIA_SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES
NO_POOL_MARK = ".mmssl_no_pool"  # among a run's frames and copies, which may lie within the pool that they come from
_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir")

StrPath = str | Path


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def is_media(path: str) -> bool:
    return path.lower().endswith(_MEDIA_SUFFIXES)


def iter_pool(source: StrPath | Sequence[StrPath], image_dir: StrPath | None = None) -> Iterator[PoolImage]:
    """Yield the images of `source`, always in the same order and with unique ids.

    `source` is a folder, a COCO file, a JSON list of image records or paths, a text file with a path a line, one
    image, or a list of these. Records keep their ids, and other images count from 1; an id that an earlier source
    has taken is replaced by a new number. Names in a file are resolved against `image_dir`, by default the file's
    folder. A pool without any image is an error. A video is listed as one image.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    images: Iterable[PoolImage] = (image for each in sources for image in _iter_source(os.fspath(each), image_dir))
    if len(sources) > 1:
        ids = UniqueIds()
        images = (PoolImage(ids.take(image.id), *image[1:]) for image in images)
    empty = True
    for image in images:
        empty = False
        yield image
    if empty:
        raise MmsslError(
            f"There is no image in {listing(map(str, sources))}. Give a folder of images or videos, a COCO file "
            "with 'images', or a list of paths."
        )


def _iter_source(source: str, image_dir: StrPath | None) -> Iterator[PoolImage]:
    path = os.path.abspath(source)
    with reading(source):
        if os.path.isdir(path):
            folder = os.path.join(path, "")
            for number, name in enumerate(walk(folder, _MEDIA_SUFFIXES), 1):
                yield PoolImage(number, folder + name, name if is_text(name) else path_text(folder + name), {})
        elif is_media(path):
            path = ImageFinder(image_dir).find(source) if image_dir else path
            yield PoolImage(1, path, source if is_text(source) else path_text(path), {})
        else:
            records = _json_records(path) if path.lower().endswith(".json") else _lines(path)
            yield from _resolve(source, records, ImageFinder(image_dir or os.path.dirname(path)))


def walk(
    folder: StrPath, suffixes: tuple[str, ...], prefix: str = "", above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """The relative names of such files below `folder`, sorted. Links are followed, except to a folder `above`."""
    real = os.path.realpath(folder)
    if real in above:
        return
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if prefix and entry.name == NO_POOL_MARK:
                return
            if entry.name.startswith(_SYSTEM_PREFIXES):
                continue
            if entry.is_dir():
                names.append(entry.name + "/")
            elif entry.name.lower().endswith(suffixes):
                names.append(entry.name)
    names.sort()
    for name in names:
        if name.endswith("/"):
            yield from walk(os.path.join(folder, name), suffixes, prefix + name, above | {real})
        else:
            yield prefix + name


def _lines(path: str) -> Iterator[str]:
    """The names in a text file, without quotes, blank lines, comments and hidden files."""
    with open(path, encoding=ENCODING) as file:
        while line := file.readline(limits.MAX_TEXT_BYTES):
            if len(line) == limits.MAX_TEXT_BYTES or "\0" in line or line.startswith(('{"', "{\n", "[{", "[\n")):
                raise MmsslError(f"{path} is not a UTF-8 list with one path a line. A JSON file must end in .json.")
            name = line.strip().strip('"')
            hidden = name.replace("\\", "/").rpartition("/")[2].startswith(".")
            comment = name.startswith("#") and (name.startswith("# ") or not is_media(name))
            if name and not hidden and not comment:
                yield name


def has_own_ids(source: StrPath | Sequence[StrPath]) -> bool:
    """Whether the images' ids come from one file's records. Other ids are positions, and change with the pool."""
    first, *others = map(str, [source] if isinstance(source, str | os.PathLike) else source)
    record = next(_json_items(first, "images.item"), None) if first.lower().endswith(".json") and not others else None
    return isinstance(record, dict) and "id" in record


def _json_records(path: str) -> Iterator[Any]:
    videos = None
    for record in _json_items(path, "images.item"):
        if isinstance(record, dict) and "video_id" in record:
            videos = video_names(list(_json_items(path, "videos.item"))) if videos is None else videos
            name_video(record, videos)
        yield record


def _json_items(path: str, section: str) -> Iterator[Any]:
    """The items of a COCO file's section. A bare list holds images."""
    with open(path, encoding=ENCODING) as file:
        text = SimpleNamespace(read=lambda size: file.read(size).encode())  # ijson wants bytes, without a BOM
        try:
            _, first_event, _ = next(ijson.parse(text))
            file.seek(0)
            bare = first_event == "start_array" and section == "images.item"
            yield from ijson.items(text, "item" if bare else section, use_float=True)
        except ijson.JSONError as error:
            raise invalid_json(path, " ".join(str(error).partition("(right here)")[0].split())) from error


def _resolve(source: str, records: Iterable[Any], finder: ImageFinder) -> Iterator[PoolImage]:
    """Records and bare names as images. A record that is repeated is yielded once."""
    ids = Claims()
    for number, record in enumerate(records, 1):
        fields = record if isinstance(record, dict) else {"file_name": record}
        name, image_id = fields.pop("file_name", None), fields.pop("id", number)
        try:
            if not name or not isinstance(name, str) or not isinstance(image_id, int | float | str):
                raise MmsslError("expected a path, or a record with a 'file_name' and an 'id'.")
            claim = ids.claim(normal_id(image_id), name)
            if claim == "clash":
                raise MmsslError(shared_id_fault(image_id, name))
            path = finder.find(name)
        except MmsslError as error:
            raise MmsslError(f"{source}, entry {number}: {error}") from error
        if claim == "new":
            yield PoolImage(spelt_id(image_id), path, name, fields)
