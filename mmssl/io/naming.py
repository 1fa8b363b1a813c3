"""Finding the images that a result file means: by their file names where it has them, and otherwise by id."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from mmssl.errors import MmsslError
from mmssl.io.files import listing
from mmssl.io.ids import UniqueIds, normal_id
from mmssl.io.paths import path_from_text
from mmssl.io.records import Id, LabeledImage, PoolImage
from mmssl.io.results import ResultFile


def image_ids(results: ResultFile, images: Iterable[LabeledImage | PoolImage], positional: bool) -> dict[Id, Id]:
    """For each normal image id of `results` that means one of `images`, that image's id.

    Without names, an id that no image has may be a file's name. Where the images' ids are `positional`, it may also be
    a file's stem, as in Ultralytics' results.
    """
    wanted = results.names or {id_: str(spelling) for id_, spelling in results.image_ids.items()}
    parts = {id_: _parts(name) for id_, name in wanted.items() if id_ in results.image_ids}
    by_base = defaultdict(list)
    for id_, own in parts.items():
        by_base[own[-1:]].append(id_)
    by_id, by_stem, all_named = {}, {}, True
    best: dict[Id, tuple[int, list[Id]]] = {}
    for image in images:
        if normal_id(image.id) in parts:
            by_id[normal_id(image.id)] = image.id
        name = _parts(image.file_name)
        all_named &= bool(name)
        if positional and name and (stem := _stem(name[-1])) in parts:
            by_stem[stem] = image.id
        path = _parts(image.path)
        for id_ in by_base.get(name[-1:], ()):
            # The image's own name, or else as many of its folders as possible.
            closeness = 1000 if name == parts[id_] else _shared_tail(path, parts[id_])
            if closeness > best.get(id_, (0,))[0]:
                best[id_] = closeness, [image.id]
            elif closeness == best.get(id_, (0,))[0] > 0:
                best[id_][1].append(image.id)
    by_name = _one_each(results, best, by_id)
    if results.names and all_named:
        return by_name
    if by_stem and len(by_stem) == len(parts) and by_stem != by_id:
        if len(by_id) == len(parts):
            raise MmsslError(
                f"The image_id of {results.path} may be each image's position or its file's stem, and the two differ. "
                "Give each record a 'file_name'."
            )
        return by_stem
    return by_name | by_id


def under_common_ids(files: list[ResultFile]) -> list[ResultFile]:
    """Files that all name their images, with one id for each name: the first file's, as far as that is free."""
    if not all(file.names or not file.image_ids for file in files):
        return files
    taken, ids = UniqueIds(), dict[tuple[str, ...], Id]()
    for file in files:
        for id_, spelling in file.image_ids.items():
            if (name := _parts(file.names[id_])) not in ids:
                ids[name] = taken.take(spelling)
    return [file.under({id_: ids[_parts(file.names[id_])] for id_ in file.image_ids}) for file in files]


def _one_each(results: ResultFile, best: dict[Id, tuple[int, list[Id]]], by_id: dict[Id, Id]) -> dict[Id, Id]:
    """Where several names lead to one image, it belongs to the closest. Where one leads to several, the id decides."""
    owners: dict[Id, Id] = {}
    for id_, (_, found) in sorted(best.items(), key=lambda item: item[1][0]):
        if len(found) > 1 and by_id.get(id_) not in found:
            name = results.names.get(id_, id_)
            raise MmsslError(f"{results.path}: {name!r} may be the images {listing(found, 5)}. Add its folder.")
        owners[found[0] if len(found) == 1 else by_id[id_]] = id_
    return {id_: image for image, id_ in owners.items()}


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(path_from_text(name).replace("\\", "/")).parts


def _stem(name: str) -> Id:
    stem = name.rpartition(".")[0]
    return int(stem) if stem.isdecimal() else stem


def _shared_tail(path: tuple[str, ...], name: tuple[str, ...]) -> int:
    """How many last parts the two have in common. A relative name's folders must all be the path's."""
    count = next((n for n, (a, b) in enumerate(zip(path[::-1], name[::-1])) if a != b), min(len(path), len(name)))
    return count if count == len(name) or name[0] == "/" or name[0].endswith(":") else 0
