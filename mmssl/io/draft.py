"""What a format's reader hands over: the file's content as stated, before it is checked and mended."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mmssl.io.classes import Category
from mmssl.io.records import Id


@dataclass
class DraftImage:
    """`size` is the stated (width, height), if there is one. `path` is empty where no file is named."""

    id: Id
    path: str
    file_name: str
    size: tuple[int, int] | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)


class DraftBox(NamedTuple):
    """`image` indexes the draft's images, and `category` is a normal id."""

    image: int
    category: Id
    xywh: tuple[float, ...]
    ignore: bool = False
    score: float | None = None
    chance: float | None = None


@dataclass
class Draft:
    """With `normalised`, boxes are fractions of their image's size."""

    normalised: bool = False
    categories: list[Category] = field(default_factory=list)
    images: list[DraftImage] = field(default_factory=list)
    boxes: list[DraftBox] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    repairs: Counter[str] = field(default_factory=Counter)
