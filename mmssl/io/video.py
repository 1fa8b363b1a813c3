"""Turning a video into image files, once."""

from __future__ import annotations

import errno
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmssl.io.atomic import atomic_write, write_json
from mmssl.io.digest import digest, image_key
from mmssl.io.images import encode_jpeg
from mmssl.io.known import agree, fine_thumbnail
from mmssl.io.records import PoolImage


def extract_frames(video: PoolImage, folder: Path, fps: float) -> tuple[list[PoolImage], str | None]:
    """The frames as images below `folder`, each with the video's id, and why decoding ended early if it did.

    A frame's path depends only on the video's name and content and on its number, so that stored work stays valid.
    """
    import av  # on demand, since it is slow to import

    stem = re.sub(r"[^\w-]", "_", Path(video.path).stem)
    own = folder.absolute() / digest([stem, image_key(video.path, ends_only=True)])
    finished = own / f"frames_{float(fps)}.json"
    fault: str | None = None

    def file(number: int) -> Path:
        return own / f"{stem}_{number:06}.jpg"

    numbers = json.loads(finished.read_bytes()) if finished.exists() else []
    if not numbers or not all(file(number).exists() for number in numbers):
        numbers = []
        try:
            for number, pixels in _distinct(_sample(video.path, fps)):
                if not file(number).exists():
                    with atomic_write(file(number)) as out:
                        out.write(encode_jpeg(pixels))
                numbers.append(number)
        except (av.FFmpegError, OSError) as error:
            fault = error.strerror
        if not (fault := fault or (None if numbers else "it holds no pictures")):
            write_json(finished, numbers)
    fields = {"group": video.file_name, **video.fields, "video_file": video.file_name}
    paths = {number: file(number) for number in numbers}
    return [
        PoolImage(video.id, os.fspath(path), f"{video.file_name}/{own.name}/{path.name}", fields | {"frame_id": number})
        for number, path in paths.items()
    ], fault


def _sample(path: str, fps: float) -> Iterator[tuple[int, np.ndarray]]:
    """The first frame of every 1/`fps` seconds with its number, turned as a player would show it."""
    import av

    with av.open(path) as container:
        for stream in container.streams.video[:1]:
            stream.thread_type = "AUTO"
            start: float | None = None
            last, end = -1.0, 0.0
            for number, frame in enumerate(container.decode(stream)):
                # A bare stream has no times.
                time = number / float(stream.guessed_rate or 25) if frame.time is None else frame.time
                start = time if start is None else start
                end = max(end, time + float((frame.duration or 0) * (frame.time_base or 0)))
                if (slot := ((time - start) * fps + 1e-6) // 1) != last:
                    last = slot
                    yield number, np.rot90(frame.to_ndarray(format="bgr24"), round(frame.rotation / 90)).copy()
            if start is not None and end < 0.95 * (length := _stated_length(stream)) - 0.5:
                raise OSError(errno.EIO, f"it is cut off after {end:.1f} of its {length:.1f} seconds")


def _stated_length(stream: Any) -> float:
    """In seconds, or 0 if the file does not say. The container's own length may be that of its sound."""
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return float((stream.duration or 0) * (stream.time_base or 0))


def _distinct(frames: Iterator[tuple[int, np.ndarray]]) -> Iterator[tuple[int, np.ndarray]]:
    """Without those that look like the last one kept."""
    last: np.ndarray | None = None
    for number, pixels in frames:
        cells = fine_thumbnail(pixels)
        if last is None or last.shape != cells.shape or not agree(cells, last):
            last = cells
            yield number, pixels
