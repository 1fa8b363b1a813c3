"""How the templates spell numbers, names and shapes. All of it is plain text, which Jinja then escapes."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterable, Sequence

from mmssl.report.pictures import Picture
from mmssl.report.text import labelling_notes, points, signed

ABSENT = "–"
MOST_BOX_NAMES = 12


def number(value: int | None) -> str:
    return ABSENT if value is None else f"{value:,}"


def percent(share: float | None) -> str:
    return ABSENT if share is None else f"{share:.0%}"


def threshold(score: float | None) -> str:
    """Weak models' scores lie near 0, and need more decimals."""
    return ABSENT if score is None else f"{score:.2f}" if score >= 0.1 else f"{score:.2g}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def short(text: str, most: int = 60) -> str:
    """Cut in the middle, since names tend to differ at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def outlines(boxes: Iterable[Sequence[int]]) -> str:
    """An SVG path around boxes that begin with x, y, width and height."""
    return "".join(f"M{x} {y}h{width}v{height}h{-width}z" for x, y, width, height, *_ in boxes)


def box_names(picture: Picture, classes: Sequence[str], size: float) -> list[tuple[int, int, str, bool]]:
    """x, y, name and uncertainty for the best few boxes, in letters `size` high. None covers a better one's name."""
    names = []
    taken: list[tuple[float, float, float]] = []
    for box in picture.boxes[:MOST_BOX_NAMES]:
        name = short(classes[box.label], 20)
        width = 0.6 * size * len(name)
        x, y = max(0, min(box.x, picture.width - width)), max(box.y - size / 4, size)
        if not any(x < right and left < x + width and abs(y - line) < size for left, right, line in taken):
            taken.append((x, x + width, y))
            names.append((round(x), round(y), name, box.uncertain))
    return names


def bars(counts: Sequence[int], width: int, height: int) -> str:
    """An SVG path of a histogram on a logarithmic scale.

    A page may hold a thousand of these, and a Matplotlib axes for each would take far too long.
    """
    top, step = math.log1p(max(*counts, 1)), width / len(counts)
    tops = (height - math.ceil(height * math.log1p(count) / top) for count in counts)
    return f"M0 {height}{''.join(f'V{y}h{step:g}' for y in tops)}V{height}z"


FILTERS: dict[str, Callable] = {
    function.__name__: function
    for function in (
        *(number, percent, points, signed, threshold, duration, counted, short),
        *(labelling_notes, data_url, outlines, box_names, bars),
    )
}
