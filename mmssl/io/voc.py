"""Pascal VOC data sets: one XML file of boxes per image, in a folder or named by a list."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from mmssl.errors import MmsslError
from mmssl.io import limits
from mmssl.io.classes import Category, name_key
from mmssl.io.draft import Draft, DraftBox, DraftImage
from mmssl.io.files import listing, read_text, reading
from mmssl.io.images import UnreadableImage, image_size, stored_size
from mmssl.io.paths import is_text, path_text
from mmssl.io.pool import IMAGE_SUFFIXES, walk
from mmssl.io.yolo import SPLITS

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SLACK = 2  # pixels by which tools let a box leave its image


def read_voc(path: Path, image_dir: str | Path | None, classes: Sequence[str] | None) -> Draft:
    """An image's id is its XML file's name without `.xml`. Categories count from 1 in alphabetical order."""
    with reading(path):
        root, folder, files = _find_files(Path(os.path.abspath(path)))
    places = [folder, *([Path(os.path.abspath(image_dir))] if image_dir else [])]
    places += [root / "JPEGImages", root / "images", root, root.parent / "JPEGImages", root.parent / "images"]
    draft, finder = Draft(), _Images(places)
    for stem, file in files.items():
        try:
            record = _parse(file) if file else ElementTree.Element("annotation")
            draft.boxes += [_box(len(draft.images), one) for one in record.findall("object")]
            image, name = finder.find(stem, _text(record, "filename"))
        except (ElementTree.ParseError, ValueError, LookupError, MmsslError) as error:
            draft.faults.append(f"{file or stem}: {error}")
            image, name, record = "", "", ElementTree.Element("annotation")
        id_, name = (text if is_text(text) else path_text(image or str(file)) for text in (stem, name))
        draft.images.append(DraftImage(id_, image, name, _stated_size(record)))
    draft.repairs["listed images without an XML file taken as empty"] = list(files.values()).count(None)
    _number_classes(draft, _declared(root), classes or ())
    _drop_wrong_sizes(draft)
    return draft


def _find_files(path: Path) -> tuple[Path, Path, dict[str, Path | None]]:
    """The set's folder, that of its XML files, and each image's XML file by its name there."""
    if path.is_dir():
        lists = [path / "ImageSets/Main" / name for name in _below(path / "ImageSets/Main", ".txt")]
        splits = [part for part in sorted(path.iterdir()) if part.name.lower() in chain(*SPLITS.values())]
        if len(parts := lists or splits) > 1:
            names = listing((str(part.relative_to(path)) for part in parts), 8)
            raise MmsslError(f"{path} holds several Pascal VOC sets: {names}. Name one of them.")
        root, chosen = path, next(iter(lists), None)
    else:
        root, chosen = next((up.parent for up in path.parents[:2] if up.name == "ImageSets"), path.parent), path
    folder = next(filter(Path.is_dir, (root / "Annotations", root / "annotations")), root)
    if path.suffix.lower() == ".xml":
        folder, files = root, {path.stem: path}
    else:
        files = {name[:-4]: folder / name for name in _below(folder, ".xml")}
    root = root.parent if root.name.lower() == "annotations" else root
    if not files:
        raise MmsslError(f"There is no XML file in {folder}. Give a Pascal VOC set, a COCO file or a YOLO data.yaml.")
    return root, folder, _listed(chosen, files) if chosen and chosen.suffix.lower() == ".txt" else dict(files)


def _below(folder: Path, suffix: str) -> list[str]:
    return list(walk(folder, (suffix,))) if folder.is_dir() else []


def _listed(path: Path, files: dict[str, Path]) -> dict[str, Path | None]:
    """A line is a name, which may have an extension or, in a class's own list, a flag after it."""
    listed = {}
    for line in filter(None, map(str.strip, read_text(path, limits.MAX_FILE_BYTES).replace("\\", "/").splitlines())):
        name = line if line in files else re.sub(r"\s+(-1|0|1)$", "", line)
        if name not in files and name.lower().endswith((*IMAGE_SUFFIXES, ".xml")):
            name = name.rpartition(".")[0]
        listed[name] = files.get(name)
    if not any(listed.values()):
        raise MmsslError(f"{path} is no Pascal VOC list: none of its lines names an XML file, as {min(files)!r} would.")
    return listed


def _parse(file: Path) -> ElementTree.Element:
    with reading(file, limits.MAX_TEXT_BYTES):
        record = ElementTree.parse(file).getroot()
    if record.tag.lower() != "annotation":
        raise ValueError(f"it holds <{record.tag}>, where Pascal VOC has <annotation>. Export it as Pascal VOC.")
    return record


def _text(element: ElementTree.Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _box(image: int, element: ElementTree.Element) -> DraftBox:
    """Its category is still its name. The boxes of its <part>s are not looked at."""
    name, corners = _text(element, "name"), [_text(element, f"bndbox/{tag}") for tag in CORNERS]
    if not name:
        raise ValueError("an <object> has no <name>. Give it its class, or remove it.")
    try:
        left, top, right, bottom = map(float, corners)
    except ValueError:
        raise ValueError(f"the <bndbox> of {name!r} needs four numbers, but has {listing(corners)}.") from None
    difficult = _text(element, "difficult").lower() in ("1", "1.0", "true", "yes")
    return DraftBox(image, name, (left, top, right - left, bottom - top), difficult)


def _stated_size(record: ElementTree.Element) -> tuple[int, int] | None:
    sides = [re.fullmatch(r"([1-9]\d{0,8})(\.\d*)?", _text(record, f"size/{tag}")) for tag in ("width", "height")]
    return (int(sides[0][1]), int(sides[1][1])) if sides[0] and sides[1] else None


class _Images:
    """Finds an image by its XML file's name, and only then by <filename>, which goes stale when files are renamed."""

    def __init__(self, places: list[Path]) -> None:
        self._places, self._list = places, cache(self._by_stem)
        self._owners: dict[Path, str] = {}

    def find(self, stem: str, stated: str) -> tuple[str, str]:
        """The image's path and name. One that is nowhere, which scoring does not mind, is named like the XML file."""
        own, given = Path(stem), PureWindowsPath(stated)
        for key, place in ((key, place) for key in (own.name, given.name) for place in self._places):
            names = self._list(place / own.parent).get(key, [])
            if len(names) > 1 and given.name not in names:
                raise ValueError(f"it may belong to any of {listing(names)}. Name one in its <filename>.")
            if names:
                name = own.parent / (given.name if given.name in names else names[0])
                if (owner := self._owners.setdefault(place / name, stem)) != stem:
                    raise ValueError(f"it leads to {place / name}, as {owner}.xml does. Restore its own image.")
                return str(place / name), str(name)
        missing = stem + (given.suffix or ".jpg")
        return str(self._places[0] / missing), missing

    @staticmethod
    def _by_stem(folder: Path) -> dict[str, list[str]]:
        """A folder's images, each under its name with and without the extension."""
        names = defaultdict(list)
        for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) and folder.is_dir() else ():
            for key in (name, name.rpartition(".")[0]) if name.lower().endswith(IMAGE_SUFFIXES) else ():
                names[key].append(name)
        return names


def _declared(root: Path) -> list[str]:
    """The classes in CVAT's `labelmap.txt`, whose lines are `name:colour:parts:actions`."""
    file = root / "labelmap.txt"
    lines = read_text(file, limits.MAX_TEXT_BYTES).splitlines() if file.is_file() else []
    names = (line.rsplit(":", 3)[0].strip() for line in lines if not line.startswith("#"))
    return [name for name in names if name not in ("", "background")]


def _number_classes(draft: Draft, declared: list[str], classes: Sequence[str]) -> None:
    """A class without boxes is no fault, unless a name that `classes` lacks may be its other spelling."""
    names = {name_key(name): name for name in reversed([*declared, *(str(box.category) for box in draft.boxes)])}
    if names.keys() <= set(map(name_key, classes)):
        names = {name_key(name): name for name in classes}
    ids = {key: number for number, key in enumerate(sorted(names), 1)}
    draft.categories = [Category(number, names[key]) for key, number in ids.items()]
    draft.boxes = [box._replace(category=ids[name_key(box.category)]) for box in draft.boxes]


def _drop_wrong_sizes(draft: Draft) -> None:
    """Trust the images over <size>, unless they may have been turned or resized since their boxes were drawn."""
    sizes = {}
    for number, image in enumerate(draft.images):
        try:
            if image.size and image.size != stored_size(image.path) and image.size != (real := image_size(image.path)):
                sizes[number] = image.size, real
        except UnreadableImage:
            continue  # whoever decodes it will say what is wrong
    ends = [(sum(box.xywh[::2]), sum(box.xywh[1::2]), sizes[box.image]) for box in draft.boxes if box.image in sizes]
    fit_stated, fit_real = (all(max(x - s[n][0], y - s[n][1]) <= _SLACK for x, y, s in ends) for n in (0, 1))
    enlarged = fit_stated and any(stated[0] < real[0] and stated[1] < real[1] for stated, real in sizes.values())
    if fit_real and not enlarged:
        draft.repairs["wrong sizes replaced by the image's own"] = len(sizes)
        for number, (_, real) in sizes.items():
            draft.images[number].size = real
