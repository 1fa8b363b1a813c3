"""Putting a pool's videos' frames in the place of the videos."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from mmssl.errors import MmsslError
from mmssl.io.atomic import write_json
from mmssl.io.ids import normal_id
from mmssl.io.pool import NO_POOL_MARK, is_video
from mmssl.io.records import PoolImage
from mmssl.io.video import extract_frames
from mmssl.progress import Progress, say


def checked_rate(fps: float) -> float:
    if not fps > 0:
        raise MmsslError(f"--video-fps must be above 0, not {fps}.")
    return fps


class Frames:
    """Keeps them in `folder/frames`. After a listing, `notes` name the videos that could not be read."""

    def __init__(self, folder: Path, fps: float) -> None:
        self.folder, self.fps = folder / "frames", checked_rate(fps)
        self.videos: list[PoolImage] = []
        self.notes: list[str] = []

    def expand(self, listed: Iterable[PoolImage]) -> Iterator[PoolImage]:
        """Images keep their ids. Frames follow them, with higher numbers."""
        self.videos, self.notes, largest, seen = [], [], 0, set[str]()
        for image in listed:
            if is_video(image.path):
                self.videos.append(image)
                continue
            if isinstance(id_ := normal_id(image.id), int):
                largest = max(largest, id_)
            yield image
        if self.videos:
            write_json(self.folder / NO_POOL_MARK, {})
            say(f"Taking {self.fps:g} frame(s) a second from {len(self.videos):,} video(s).")
        progress = Progress("Reading videos", len(self.videos))
        for video in self.videos:
            frames, fault = extract_frames(video, self.folder, self.fps)
            if fault:
                kept = f"Its first {len(frames):,} frames are used." if frames else "It is left out."
                self.notes.append(f"Cannot read the video {video.path}: {fault}. {kept}")
            if frames and frames[0].path not in seen:  # or it is listed twice
                seen.add(frames[0].path)
                yield from (frame._replace(id=number) for number, frame in enumerate(frames, largest + 1))
                largest += len(frames)
            progress.advance(1)
