"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable, Sequence


class MmsslError(Exception):
    """A fault that the user can mend. Commands print its message and no traceback."""


def refuse_unknown(given: Iterable[str], known: Sequence[str], where: str) -> None:
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(known)}."
            raise MmsslError(f"{where} has no {name!r}. {hint}")


def message_of(error: BaseException | None) -> str | None:
    """What to tell the user, unless this is a fault of the program. MMEngine wraps errors in others."""
    while error is not None:
        text = str(error)
        if isinstance(error, MmsslError):
            return text.rpartition("Error: ")[2] if "DataLoader worker" in text else text
        if isinstance(error, OSError) and error.strerror:
            return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        if isinstance(error, KeyError) and " registry. " in text:
            return f"The config names an unknown type: {error.args[0].partition(' registry. ')[0]} registry."
        error = error.__cause__
    return None
