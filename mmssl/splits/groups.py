"""Which images belong together, such as the frames of one clip."""

from __future__ import annotations

import re

from mmssl.errors import MmsslError
from mmssl.io.records import LabeledImage, PoolImage

USUAL_FIELDS = ("group", "video_id")


class Grouping:
    """Names an image's group from a field of its record, or from a regular expression on its path.

    The pattern's first capture group is the name, or else the whole match. With neither given, the
    fields `group` and `video_id` are used where images have them.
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
                return str(image.fields[field])
        found = self.pattern and self.pattern.search(image.path.replace("\\", "/"))
        return found.group(min(1, found.re.groups)) if found else None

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
