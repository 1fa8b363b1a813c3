"""Which images belong together, such as the frames of one clip."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from mmssl.errors import MmsslError
from mmssl.io.records import LabeledImage, PoolImage

USUAL_FIELDS = ("group", "video_id")


class Grouping:
    """Names an image's group from a field of its record, or from a regular expression on its path.

    The pattern's first capture group is the name, or else the whole match. With neither given, the
    fields `group` and `video_id` are used where images have them. A video goes by its name where its file gives one.
    """

    def __init__(self, field: str | None = None, pattern: str | None = None) -> None:
        self.field = field
        self.fields = (field,) if field else () if pattern else USUAL_FIELDS
        try:
            self.pattern = re.compile(pattern) if pattern else None
        except re.error as error:
            raise MmsslError(f"group_pattern {pattern!r} is no regular expression: {error}.") from error

    def __call__(self, image: LabeledImage | PoolImage) -> str | None:
        for field in self.fields:
            if image.fields.get(field) not in (None, ""):
                return str(image.fields.get("video_name" if field == "video_id" else field) or image.fields[field])
        found = self.pattern and self.pattern.search(image.path.replace("\\", "/"))
        return found.group(min(1, found.re.groups)) if found else None

    def shares_with(self, reserved: Iterable[LabeledImage]) -> Callable[[LabeledImage | PoolImage], bool]:
        """A test for being in a group with one of `reserved`. Videos are compared by id unless both have names."""

        def video(image: LabeledImage | PoolImage) -> tuple[str, bool] | None:
            known = "video_id" in self.fields and image.fields.get("video_id") not in (None, "")
            return (str(image.fields["video_id"]), "video_name" in image.fields) if known else None

        reserved = list(reserved)
        names, videos = set(map(self, reserved)) - {None}, set(filter(None, map(video, reserved)))

        def shares(image: LabeledImage | PoolImage) -> bool:
            own = video(image)
            return self(image) in names or (own is not None and (own[0], not own[1]) in videos)

        return shares

    def of(self, images: list[LabeledImage]) -> list[str | int]:
        """Each image's group. One that names none is a group of its own."""
        return [index if (name := self(image)) is None else name for index, image in enumerate(images)]

    def check(self, images: list[LabeledImage]) -> None:
        """A misspelt setting would silently let near-duplicates into the hold-out."""
        if (self.field or self.pattern) and all(self(image) is None for image in images):
            setting = (
                f"group_field {self.field!r}" if self.pattern is None else f"group_pattern {self.pattern.pattern!r}"
            )
            raise MmsslError(
                f"{setting} names no group for any labelled image. "
                f"The first is {images[0].path}, with the fields {sorted(images[0].fields)}."
            )
