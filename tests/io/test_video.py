import shutil
from pathlib import Path

import av
import numpy as np
import pytest

from mmssl.frames import Frames
from mmssl.io.annotations import read_annotations
from mmssl.io.images import read_image
from mmssl.io.paths import ImageFinder
from mmssl.io.pool import iter_pool


def scene(step, noise=0):
    """A fixed camera's view, in which one small block moves."""
    image = np.tile(np.linspace(60, 140, 320)[:, None], (240, 1, 3))
    image[100:112, 8 * step : 8 * step + 12] = (0, 0, 0)
    return (image + np.random.default_rng(noise).normal(0, 3, (240, 320, 1)).clip(0)).astype(np.uint8)


def save_video(path, images, rate=10, rotation=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, options=dict(crf="15", preset="ultrafast"))
        stream.height, stream.width = images[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in [*(av.VideoFrame.from_ndarray(image, "bgr24") for image in images), None]:
            container.mux(stream.encode(frame))
    return path


def frames_of(source, folder, fps=1.0):
    return list(Frames(folder, fps).expand(iter_pool(source)))


@pytest.mark.parametrize("suffix", [".MP4", ".mkv", ".ts", ".h264"])
def test_frames_come_at_the_rate_and_show_their_moment(tmp_path, suffix):
    video = save_video(tmp_path / f"clip{suffix}", [scene(step) for step in range(25)])
    for fps, numbers in ((1, [0, 10, 20]), (2.5, range(0, 25, 4)), (100, range(25))):
        frames = frames_of(video, tmp_path, fps)
        assert [frame.fields["frame_id"] for frame in frames] == list(numbers)
        for frame, number in zip(frames, numbers):
            assert read_image(frame.path)[106, 8 * number + 1 : 8 * number + 11].max() < 30


def test_a_still_scene_gives_one_frame_despite_noise(tmp_path):
    video = save_video(tmp_path / "clip.mp4", [scene(3 * (n > 5), noise=n) for n in range(12)])
    assert [frame.fields["frame_id"] for frame in frames_of(video, tmp_path, 10)] == [0, 6]


def test_a_phone_video_is_taken_upright(tmp_path):
    (frame,) = frames_of(save_video(tmp_path / "clip.mov", [scene(0)], rotation=-90), tmp_path)
    assert np.abs(read_image(frame.path) - np.rot90(scene(0), -1).astype(int)).mean() < 4


def test_a_mixed_pool_is_stable_and_bad_videos_are_named(tmp_path, save_image, monkeypatch):
    pool, out = tmp_path / "pool", tmp_path / "pool/out"
    save_image("pool/z.jpg")
    for folder, first in (("a", 0), ("b", 9)):
        save_video(pool / folder / "clip 1.mp4", [scene(first), scene(first + 3)], rate=1)
    (pool / "bad.mp4").write_bytes((pool / "a/clip 1.mp4").read_bytes()[:200])
    frames = Frames(out, 1)
    images = list(frames.expand(iter_pool([pool, pool / "a/clip 1.mp4"])))
    assert [image.id for image in images] == [4, 5, 6, 7, 8]
    assert [image.fields.get("group") for image in images] == [None, *["a/clip 1.mp4"] * 2, *["b/clip 1.mp4"] * 2]
    assert all(ImageFinder(out / "frames").find(image.file_name) == image.path for image in images[1:])
    assert len(frames.notes) == 1 and "bad.mp4" in frames.notes[0]

    lost = Path(images[2].path)
    content, _ = lost.read_bytes(), lost.unlink()
    assert frames_of(pool, out) == images and lost.read_bytes() == content
    shutil.copy(pool / "b/clip 1.mp4", pool / "a")
    monkeypatch.setattr(av, "open", None)
    assert [image.path for image in frames_of(pool / "a", out)] == [image.path for image in images[3:]]


def test_a_video_among_labelled_images_is_passed_over(tmp_path, save_image):
    save_image("images/b.jpg").with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "images/a.mp4").touch()
    (tmp_path / "data.yaml").write_text("train: images\nnames: [car]")
    assert [(image.id, image.file_name) for image in read_annotations(tmp_path / "data.yaml").images] == [(1, "b.jpg")]


def test_a_cut_off_video_gives_its_first_frames_with_a_note(tmp_path):
    video, frames = save_video(tmp_path / "clip.mkv", [scene(n, n) for n in range(30)], rate=5), Frames(tmp_path, 1)
    assert len(list(frames.expand(iter_pool(video)))) == 6 and not frames.notes
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert 0 < len(list(frames.expand(iter_pool(video)))) < 6
    assert "cut off after" in frames.notes[0] and "of its 6.0 seconds" in frames.notes[0]
