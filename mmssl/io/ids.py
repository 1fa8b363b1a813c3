"""Comparing the user's ids, and keeping millions of them apart in little memory."""

import re
from collections import defaultdict
from hashlib import blake2b
from typing import Literal
from zlib import crc32

from mmssl.io.records import Id

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,30})(\.0+)?")


def normal_id(value: Id | float) -> Id:
    """The form in which ids are compared: 1, 1.0 and "1" are all 1, while "001" and "img_a" stay as they are."""
    if type(value) is int:
        return value
    text = str(value)
    number = _WHOLE_NUMBER.fullmatch(text)
    return int(number[1]) if number else text


def spelt_id(value: Id | float) -> Id:
    """The form in which ids are written: the user's own, except that 1.0 is 1."""
    return value if isinstance(value, str) else normal_id(value)


def id_order(value: Id) -> tuple[bool, Id]:
    """A sort key that puts numbers first, by value, and then names."""
    value = normal_id(value)
    return isinstance(value, str), value


class Claims:
    """Remembers who first claimed each key, as 14 bytes of digests. A set of strings takes ten times that."""

    def __init__(self) -> None:
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)

    def claim(self, key: Id, owner: str = "") -> Literal["new", "repeat", "clash"]:
        """Say whether `key` was free, was this owner's already, or is another's."""
        digest = blake2b(repr(key).encode(), digest_size=12).digest()
        bucket, rest = self._buckets[digest[:2]], digest[2:]
        entry = rest + crc32(repr(owner).encode()).to_bytes(4, "little")
        if rest in bucket:
            return "repeat" if entry in bucket else "clash"
        bucket += entry
        return "new"


class UniqueIds:
    """Gives each image its own id while that is free, and otherwise a number above all so far."""

    def __init__(self) -> None:
        self._taken = Claims()
        self._largest = 0

    def take(self, wanted: Id) -> Id:
        key = normal_id(wanted)
        if self._taken.claim(key) != "new":
            return self.take(self._largest + 1)
        if isinstance(key, int) and key > self._largest:
            self._largest = key
        return wanted
