"""From the names in the user's files to files on this machine."""

import os
import posixpath
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote_to_bytes

from mmssl.errors import MmsslError
from mmssl.io.ids import Claims

_URI = "file://"


def is_text(name: str) -> bool:
    """False for a name whose bytes are not UTF-8, which no JSON file can hold."""
    return name.isascii() or name == name.encode(errors="replace").decode()


def path_text(path: str) -> str:
    """An absolute path as our files hold it: as it is or, where it would be misread, as a `file://` address."""
    return path if is_text(path) and "\\" not in path else Path(path).as_uri()


def path_from_text(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text.removeprefix(_URI))) if text.startswith(_URI) else text


class ImageFinder:
    """Resolves names against `root`, also those with backslashes or with another machine's folders.

    A name is tried as written, then below `root` without its leading folders, then from each folder above `root`.
    Once a folder has been found whole, its other names cost no system call.

    Two names that lead to one file are an error. That is checked for names that lost folders, and with
    `compare_all` for every name.
    """

    def __init__(self, root: str | Path, compare_all: bool = False) -> None:
        self._root = os.path.abspath(root)
        self._compare_all = compare_all
        self._claims = Claims()
        self._places = lru_cache(maxsize=4096)(self._search)

    def find(self, file_name: str) -> str:
        """The absolute path of `file_name`; for a file that is nowhere, the path as written."""
        file_name = path_from_text(file_name)
        if "\\" in file_name and os.path.isfile(literal := os.path.join(self._root, file_name)):
            return literal
        folder, slash, name = file_name.replace("\\", "/").rpartition("/")
        written, places = self._places(folder + slash)
        path, shortened = written + name, False
        for place, whole in places.items():
            if (whole and len(places) == 1) or os.path.exists(place + name):
                path, shortened = place + name, not whole
                if whole and len(places) > 1:
                    places.clear()
                    places[place] = True
                break
        if (shortened or self._compare_all) and self._claims.claim(path, written) == "clash":
            raise MmsslError(
                f"{file_name!r} and an earlier name in another folder both lead to {path}, so the images cannot be "
                "told apart. Restore their folders, or correct the names."
            )
        return path

    def _search(self, folder: str) -> tuple[str, dict[str, bool]]:
        """`folder` as written, and the existing folders that it may mean, each with whether all its parts match."""

        def below(base: str | Path, *parts: str) -> str:
            return os.path.join(os.path.normpath(os.path.join(base, *parts)), "")

        written = below(self._root, folder)
        parts = posixpath.normpath(folder).split("/")
        places = {written: True}
        for first in range(1, len(parts) + 1):
            places.setdefault(below(self._root, *parts[first:]), False)
        if folder and parts[0] not in (".", ".."):
            places.update({below(parent, folder): True for parent in Path(self._root).parents})
        return written, {place: whole for place, whole in places.items() if os.path.isdir(place)}
