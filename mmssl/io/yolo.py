"""YOLO data sets: a `data.yaml` or Darknet's `obj.data`, and one text file of boxes per image."""

import os
from pathlib import Path
from typing import Any

import yaml

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.classes import Category
from mmssl.io.draft import Draft, DraftBox, DraftImage
from mmssl.io.files import listing, read_text
from mmssl.io.ids import normal_id
from mmssl.io.paths import ImageFinder
from mmssl.io.pool import is_video, iter_pool

SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_NOTHING = ("", "null", "Null", "NULL", "~", "None")
_LARGEST_FRACTION = 2.0  # a box may leave its image, but a number above this is in pixels


def has_split(path: str | Path, split: str) -> bool:
    return _entries(_load(Path(path)), split) is not None


def read_yolo(path: Path, root: str | Path | None, split: str) -> Draft:
    """One split, with image ids from 1 in listing order. `root` takes the place of the file's `path`."""
    settings = _load(path)
    draft = Draft(normalised=True, categories=_categories(path, settings))
    label_files = 0
    listed = (image for image in iter_pool(_sources(path, settings, root, split)) if not is_video(image.path))
    for number, image in enumerate(listed, 1):
        labels = _label_file(Path(image.path))
        if labels is not None:
            label_files += 1
            _read_labels(labels, "kpt_shape" in settings, draft)
        draft.images.append(DraftImage(number, image.path, image.file_name))
    if label_files == 0 and split != "test":
        draft.faults.append(
            f"no image of {split!r} has a label file. That of images/x.jpg belongs in labels/x.txt, or beside it."
        )
    draft.repairs["images without a label file taken as empty"] = len(draft.images) - label_files
    return draft


def _load(path: Path) -> dict[str, Any]:
    """The settings that have a value, by their keys in lower case."""
    settings = _load_darknet(path) if path.suffix.lower() == ".data" else _load_yaml(path)
    return {str(key).lower(): value for key, value in settings.items() if value not in _NOTHING}


def _load_darknet(path: Path) -> dict[str, Any]:
    pairs = (line.partition("#")[0].partition("=") for line in read_text(path, limits.MAX_TEXT_BYTES).splitlines())
    settings: dict[str, Any] = {key.strip(): value.strip() for key, _, value in pairs}
    if settings.get("names"):
        names = read_text(ImageFinder(path.parent).find(settings["names"]), limits.MAX_TEXT_BYTES).splitlines()
        settings["names"] = list(filter(None, map(str.strip, names)))
    return {**settings, "nc": settings.get("classes", "")}


def _load_yaml(path: Path) -> dict[str, Any]:
    try:
        # This loader builds only strings, lists and mappings, so a class named `no` or `010` keeps its name.
        settings = yaml.load(read_text(path, limits.MAX_TEXT_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise MmsslError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise MmsslError(f"{path} is not a YOLO data.yaml: it needs the keys 'names' and 'train', 'val' or 'test'.")
    return settings


def _categories(path: Path, settings: dict[str, Any]) -> list[Category]:
    names = settings.get("names")
    if names is None and isinstance(count := normal_id(settings.get("nc", "")), int) and count < 2**15:
        names = [f"class_{number}" for number in range(count)]  # as Ultralytics names them
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(
        isinstance(normal_id(number), int) and isinstance(name, str) for number, name in names.items()
    ):
        raise MmsslError(f"{path}: 'names' must list the classes, as [car, bus] or as {{0: car, 1: bus}}.")
    if normal_id(settings.get("nc", len(names))) != len(names):
        raise MmsslError(f"{path}: 'nc' is {settings['nc']}, but 'names' has {len(names)} classes. Correct one.")
    return [Category(normal_id(number), name) for number, name in names.items()]


def _entries(settings: dict[str, Any], split: str) -> Any:
    keys = SPLITS.get(split, (split.lower(),)) + SPLITS["val"] * (split == "test")  # a test set is optional
    return next((settings[key] for key in keys if settings.get(key)), None)


def _sources(path: Path, settings: dict[str, Any], root: str | Path | None, split: str) -> list[str]:
    """The split's folders and lists of images."""
    entries = _entries(settings, split)
    entries = entries if isinstance(entries, list) else [entries]
    if not all(entry and isinstance(entry, str) for entry in entries):
        present = listing(key for keys in SPLITS.values() for key in keys if settings.get(key))
        raise MmsslError(f"{path} gives no folder or list of images for {split!r}. Its splits are: {present}.")
    # YOLOv5 means its `path` from the working folder.
    stated = str(settings.get("path", "")).replace("\\", "/")
    roots = [root] if root else [*filter(Path.is_dir, (path.parent / stated, Path(stated))), path.parent]
    tried = [[ImageFinder(folder).find(entry.rstrip("/\\")) for entry in entries] for folder in roots]
    if sources := next((sources for sources in tried if all(map(os.path.exists, sources))), None):
        return sources
    missing = [source for source in tried[0] if not os.path.exists(source)]
    raise MmsslError(f"{path}: {split!r} leads to {listing(missing)}, which does not exist. Correct it or 'path'.")


def _label_file(image: Path) -> Path | None:
    """In the `labels` twin of the innermost `images` folder, or else beside the image."""
    beside = image.with_suffix(".txt")
    places = [beside]
    for folder in beside.parents:
        if folder.name.lower() == "images":
            places[:0] = [folder.with_name(name) / beside.relative_to(folder) for name in ("labels", "Labels")]
            break
    return next((place for place in places if os.path.isfile(place)), None)


def _read_labels(path: Path, keypoints: bool, draft: Draft) -> None:
    """Add the boxes of the image that comes next in `draft`."""
    try:
        lines = read_text(path, limits.MAX_TEXT_BYTES).splitlines()
    except MmsslError as error:
        draft.faults.append(str(error))
        return
    known, seen = {category.id for category in draft.categories}, set()
    for number, line in enumerate(lines, 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        try:
            box = _parse_box(len(draft.images), words[:5] if keypoints else words)
            if box.category not in known:
                raise ValueError(f"class {words[0]} is not among the {len(known)} 'names', which count from 0")
            if box in seen:
                draft.repairs["repeated label rows dropped"] += 1
            else:
                seen.add(box)
                draft.boxes.append(box)
        except ValueError as error:
            draft.faults.append(f"{path}, line {number}: {error}. Correct or remove the line {line.strip()[:80]!r}.")


def _parse_box(image: int, words: list[str]) -> DraftBox:
    """`class x y width height` about the centre, with or without a score, or `class` and a polygon's points."""
    category, *numbers = map(float, words)
    if any(number > _LARGEST_FRACTION for number in numbers):
        raise ValueError("coordinates must be fractions of the image, from 0 to 1")
    if len(numbers) in (4, 5):
        x, y, width, height, *score = numbers
        xywh = (x - width / 2, y - height / 2, width, height)
        return DraftBox(image, normal_id(category), xywh, score=score[0] if score else None)
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError("expected 'class x y width height', separated by spaces")
    xs, ys = numbers[::2], numbers[1::2]
    return DraftBox(image, normal_id(category), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
