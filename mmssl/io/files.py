"""Opening the user's files, and reporting what is wrong with them."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from mmssl.errors import MmsslError

ENCODING = "utf-8-sig"
_FAULTS_SHOWN = 50
_PASSING = (errno.ESTALE, errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE)
T = TypeVar("T")


def patiently(read: Callable[[], T]) -> T:
    """Try again after the errors that a shared file system gives now and then."""
    for pause in (0.05, 0.5, 2):
        try:
            return read()
        except (OSError, MmsslError) as error:
            if getattr(error.__cause__ or error, "errno", None) not in _PASSING:
                raise
            time.sleep(pause)
    return read()


@contextmanager
def reading(path: str | Path, max_bytes: int | None = None) -> Iterator[None]:
    """Refuse a file over `max_bytes`, and report the block's failure to open or decode it as the user's fault."""
    try:
        if max_bytes is not None and (size := os.path.getsize(path)) > max_bytes:
            raise MmsslError(f"{path} has {size:,} bytes, over the limit of {max_bytes:,}. Split it into several.")
        yield
    except OSError as error:
        raise MmsslError(f"Cannot read {error.filename or path}: {error.strerror or error}. Check the path.") from error
    except UnicodeError as error:
        raise MmsslError(f"{path} is not UTF-8 text. Check the path, or save the file as UTF-8.") from error


def read_text(path: str | Path, max_bytes: int) -> str:
    with reading(path, max_bytes):
        return Path(path).read_text(encoding=ENCODING)


def invalid_json(path: str | Path, cause: object, text: str = "", position: int = 0) -> MmsslError:
    """The error for a file that does not parse at `position` of `text`."""
    near = f", near {text[max(position - 30, 0) : position + 30]!r}" if text else ""
    return MmsslError(
        f"{path} is not valid JSON: {cause}{near}. It may be cut off or of another format; write it anew."
    )


def raise_faults(path: str | Path, faults: list[str]) -> None:
    """Raise one error for all of a file's faults, if it has any."""
    if len(faults) == 1:
        raise MmsslError(f"{path}: {faults[0]}")
    if faults:
        lines = [f"{path} has {len(faults):,} faults:", *faults[:_FAULTS_SHOWN]]
        if len(faults) > _FAULTS_SHOWN:
            lines.append(f"and {len(faults) - _FAULTS_SHOWN:,} more.")
        raise MmsslError("\n  ".join(lines))


def listing(values: Iterable[object], most: int = 100) -> str:
    """Values for a message, cut short after `most`."""
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "") or "none"
