"""Run folders of earlier formats. Files are upgraded as they are read, and a run keeps the method it began with."""

from typing import Any

from mmssl.io.digest import digest

# The loop's settings that format 2 added, with the values that describe a run of format 1.
FORMAT_1_OPTIONS = dict(oversample_rare=False, average_rounds=False)


def from_format_1(file_name: str, content: dict[str, Any]) -> dict[str, Any]:
    if file_name == "run.json":
        content["first_format"] = 1
    if "starting weights" in content.get("fingerprint", ()):  # a round or its baseline
        content["fingerprint"] |= {name: digest(value) for name, value in FORMAT_1_OPTIONS.items()}
    for stage in {"stage.json": [content], "summary.json": content.get("stages", [])}.get(file_name, []):
        stage["averaged"] = False
        if stage.get("labels"):
            stage["labels"]["focus"] = None
    return {**content, "format_version": 2}


def upgraded(file_name: str, content: dict[str, Any]) -> dict[str, Any]:
    if content.get("format_version") == 1:
        content = from_format_1(file_name, content)
    if content.get("format_version") == 2:  # format 3 changed a default alone
        content = {**content, "format_version": 3}
    return content


def loop_settings_of(first_format: int, settings: dict[str, Any]) -> dict[str, Any]:
    """`SelfTrainingLoop`'s settings, with the defaults of the format in which a run began."""
    return {**FORMAT_1_OPTIONS, **settings} if first_format == 1 else settings


def rpg_settings_of(first_format: int, rpg: dict[str, Any]) -> dict[str, Any]:
    """The same for `RPGHook`."""
    if first_format <= 2:
        rpg = {"earlier_weight": 1.0, **rpg}
    return _format_1_views(rpg) if first_format == 1 else rpg


def _format_1_views(rpg: dict[str, Any]) -> dict[str, Any]:
    if (sizes := rpg.get("sizes")) is None:
        sizes, weights = (0.8125, 1.0, 1.1875), [1, 2, 1]
    else:
        weights = [1] * (len(sizes) if isinstance(sizes, list | tuple) else 1)
    return {**rpg, "sizes": sizes, "size_weights": rpg.get("size_weights") or weights}
