"""Finding the annotations and images in a folder as labelling tools export it."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import yaml

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.annotations import is_yolo_file
from mmssl.io.atomic import atomic_write
from mmssl.io.digest import digest
from mmssl.io.files import listing, read_text
from mmssl.io.pool import iter_pool, walk
from mmssl.io.yolo import SPLITS, has_split

_BARE_YOLO_NAMES = ("classes.txt", "labels/classes.txt")


class LabeledSet(NamedTuple):
    """The arguments under which `read_annotations` reads it."""

    file: Path
    image_dir: Path | None = None
    split: str = "train"


def find_splits(path: str | Path, scratch: Path) -> dict[str, LabeledSet]:
    """Those of `train`, `val` and `test` that a file or folder holds. One that names no splits is `train`.

    A YOLO folder without a `data.yaml` gets one, in the folder `scratch`.
    """
    path = Path(path).absolute()
    if not path.exists():
        raise MmsslError(f"There is nothing at {path}.")
    if is_yolo_file(path):
        return {split: LabeledSet(path, None, split) for split in SPLITS if has_split(path, split)}
    if path.is_file():
        return {"train": LabeledSet(path, _image_dir(path) if path.suffix.lower() == ".json" else None)}

    files = sorted(file for file in [*path.iterdir(), *path.glob("annotations/*")] if not file.name.startswith("."))
    if yolo := list(filter(is_yolo_file, files)):
        return find_splits(_only(yolo, path), scratch)
    lists = sorted(path.glob("ImageSets/Main/*.txt"))
    for parts in (_coco_files(files), lists, list(filter(Path.is_dir, files))):
        named = {split: [part for part in parts if _names(part, split)] for split in SPLITS}
        if named["train"]:
            return {split: find_split(_only(own, path), scratch, split) for split, own in named.items() if own}
    if names := next(filter(Path.is_file, (path / name for name in _BARE_YOLO_NAMES)), None):
        if not any(walk(path, (".xml",))):
            return {"train": LabeledSet(_write_yolo_file(path, names, scratch))}
    elif coco := _coco_files(files):
        return find_splits(_only(coco, path), scratch)
    if any(walk(path, (".xml",))):
        return {"train": LabeledSet(path)}
    raise MmsslError(f"{path} holds no COCO file, Pascal VOC files, data.yaml or classes.txt. Name the labels' file.")


def find_split(path: str | Path, scratch: Path, split: str) -> LabeledSet:
    """What a path means when it is given as this split."""
    found = find_splits(path, scratch)
    if split not in found and len(found) != 1:
        raise MmsslError(f"{path} has no split named {split!r}. Name the file or folder that you mean.")
    return found.get(split) or next(iter(found.values()))


def _coco_files(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() == ".json"]


def _names(path: Path, split: str) -> bool:
    """`valid`, `val2017` and `instances_val.json` name `val`, but the list of one class, `cat_val.txt`, does not."""
    return path.stem.lower().removeprefix("instances_").rstrip("0123456789") in SPLITS[split]


def _only(files: list[Path], folder: Path) -> Path:
    if len(files) > 1:
        raise MmsslError(f"{folder} holds {listing(file.name for file in files)}. Name the one that you mean.")
    return files[0]


def _image_dir(file: Path) -> Path:
    """The first folder near a COCO file that holds its first image."""
    subset, root = file.stem.removeprefix("instances_"), file.parent.parent
    near = [file.parent / subset, file.parent / "images", root / "images" / subset, root / subset, root / "images"]
    found = (own for own in [file.parent, *near] if Path(next(iter_pool(file, own)).path).is_file())
    return next(found, file.parent)


def _write_yolo_file(folder: Path, names: Path, scratch: Path) -> Path:
    classes = [line.strip() for line in read_text(names, limits.MAX_TEXT_BYTES).rstrip().splitlines()]
    text = yaml.safe_dump(dict(train=str(folder), names=classes))
    if not (file := scratch.absolute() / f"data_{digest(text)}.yaml").exists():
        with atomic_write(file) as out:
            out.write(text.encode())
    return file
