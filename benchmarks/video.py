"""A frame a second from a video, as JPEG files: `Frames` beside OpenCV's reader."""

from __future__ import annotations

import tempfile
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.timing import Row, agree_within, side_by_side
from benchmarks.workloads import fitting_clock
from mmssl.deploy.parity import generated_image
from mmssl.frames import Frames
from mmssl.io.pool import iter_pool

RATE = 25


def write_video(file: Path, seconds: int) -> None:
    """A pan across a scene, in H.264 at 720p."""
    scene = cv2.blur(generated_image(720, 1280 + 8 * RATE * seconds), (5, 5))
    with av.open(file, "w") as container:
        stream = container.add_stream("h264", RATE, width=1280, height=720, options=dict(preset="superfast"))
        for left in range(0, 8 * RATE * seconds, 8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, left : left + 1280].copy(), "bgr24")))
        container.mux(stream.encode())


def rows(quick: bool = False) -> list[Row]:
    seconds = 4 if quick else 30
    with tempfile.TemporaryDirectory() as scratch:
        write_video(file := Path(scratch, "pan.mp4"), seconds)

        def our_frames() -> list[str]:
            return [frame.path for frame in Frames(Path(tempfile.mkdtemp(dir=scratch)), 1).expand(iter_pool(file))]

        def stock_frames() -> list[str]:
            capture, paths, number = cv2.VideoCapture(str(file)), [], 0
            while capture.grab():
                if number % RATE == 0:
                    paths.append(f"{scratch}/{number}.jpg")
                    cv2.imwrite(paths[-1], capture.retrieve()[1])
                number += 1
            return paths

        ours, peer = side_by_side(our_frames, stock_frames, 2, fitting_clock())
        pairs = zip(ours.result, peer.result, strict=True)
        error = np.mean([cv2.absdiff(*map(cv2.imread, pair)).mean() for pair in pairs])
    job, agreement = "Take a frame from each second of 720p video", agree_within(error, 3, "grey levels")
    return [Row(job, "OpenCV's `VideoCapture`", ours.seconds / seconds, peer.seconds / seconds, agreement)]
