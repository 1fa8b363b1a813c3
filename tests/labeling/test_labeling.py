"""Screening, votes and stored predictions, with a stand-in teacher that finds a bright square."""

import builtins
import errno

import cv2
import numpy as np
import pytest

from mmssl.errors import MmsslError
from mmssl.io.pool import iter_pool
from mmssl.io.pool_index import PoolIndex
from mmssl.io.records import Annotations, Detections, LabeledImage
from mmssl.labeling import store
from mmssl.labeling.labeler import Labeler, LabelingData
from mmssl.labeling.options import LabelingOptions
from mmssl.report.text import labelling_notes
from mmssl.teachers.base import View


class SquareFinder:
    """Its score is the square's brightness, with noise that depends on the teacher and the view."""

    classes, resizes, mirrors = ("square",), True, False

    def __init__(self, seed=0):
        self.digest, self.seed, self.passes = str(seed), seed, 0

    def zoom(self, size_wh, view):
        return view.size

    def predict(self, frames, views):
        self.passes += len(frames) * len(views)
        return [[self.find(frame.pixels, view) for view in views] for frame in frames]

    def find(self, pixels, view):
        ys, xs = np.nonzero(pixels[..., 2])
        brightness = int(pixels[ys[0], xs[0], 0])
        score = brightness / 300 + np.random.default_rng([self.seed, brightness, int(100 * view.size)]).normal(0, 0.02)
        box = np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]], np.float32)
        return Detections(box, np.array([score], np.float32).clip(0.02, 1), np.array([0]))


def write_pool(folder, count):
    (folder / "pool").mkdir()
    for number, brightness in enumerate(np.random.default_rng(0).integers(0, 256, count)):
        image = np.zeros((60, 100, 3), np.uint8)
        image[10:30, 20:50], image[0, 0, :2] = (brightness, 0, 255), divmod(number, 256)
        cv2.imwrite(str(folder / f"pool/{number:03d}.png"), image)


def label(folder, teachers, name="predictions", classes=("square",), holdout=None, **settings):
    pool = PoolIndex.build(iter_pool(folder / "pool"), folder).keyed()
    data = LabelingData(pool, classes, tuple(range(len(classes))), holdout=holdout)
    votes = [one if isinstance(one, tuple) else (one, np.array([0]), 1.0) for one in teachers]
    labels = Labeler(LabelingOptions.of(settings), data).label(votes, folder / name)
    return {
        i.file_name: (i.boxes.tolist(), i.scores.tolist(), i.labels.tolist()) for i in labels.pseudo.images
    }, labels.stats


def test_screening_saves_passes_and_changes_no_label(tmp_path):
    write_pool(tmp_path, 500)
    (tmp_path / "pool/broken.png").touch()

    def run(screen):
        teachers = [SquareFinder(seed) for seed in range(3)]
        settings = dict(sizes=(0.8, 1.0, 1.2), filter=dict(image_share=0.075), screen=screen)
        return *label(tmp_path, teachers, str(screen), **settings), sum(teacher.passes for teacher in teachers)

    exhaustive, stats, passes = run(screen=False)
    assert (len(exhaustive), stats.passes, passes) == (38, 500 * 9, 500 * 9)
    screened, stats, passes = run(screen=True)
    assert len(screened.keys() & exhaustive.keys()) >= 0.9 * 38 and stats.passes == passes < 0.45 * 500 * 9
    assert all(screened[image] == exhaustive[image] for image in screened.keys() & exhaustive.keys())
    assert stats.unreadable == 1 and "broken.png" in "".join(labelling_notes(stats))
    assert run(screen=True) == (screened, stats, 0)


def test_soft_labels_run_the_further_views_on_a_shortlist_alone(tmp_path):
    write_pool(tmp_path, 500)
    square = np.array([[20.0, 10, 50, 30]]), np.zeros(1, int), np.zeros(1, bool)
    truth = [LabeledImage(*image[:3], 100, 60, *square) for image in list(iter_pool(tmp_path / "pool"))[:8]]
    settings = dict(sizes=(0.8, 1.0, 1.2), size_weights=(1, 2, 1), soft=True, filter=dict(num_images=150))

    def run(screen):
        teachers, holdout = [SquareFinder(0), SquareFinder(1)], Annotations(("square",), (0,), truth)
        return *label(tmp_path, teachers, str(screen), holdout=holdout, screen=screen, **settings), teachers

    exhaustive = run(screen=False)[0]
    labels, stats, (first, second) = run(screen=True)
    both, whole = labels.keys() & exhaustive.keys(), stats.screening.fully_predicted
    assert len(labels) == 150 and len(both) > 135 and all(labels[image] == exhaustive[image] for image in both)
    assert whole <= 165 + 64 and second.passes <= 3 * (whole + 8) and first.passes <= 500 + 2 * (whole + 8)
    assert stats.screening.estimated_recall == pytest.approx(len(both) / 150, abs=0.1)


def test_a_teacher_votes_only_on_the_classes_that_it_knows(tmp_path):
    class Fixed(SquareFinder):
        def find(self, pixels, view):
            boxes = np.array([[0, 0, 10, 10], [50, 0, 60, 10], [70, 0, 80, 10]], np.float32)
            return Detections(boxes, np.full(3, self.seed, np.float32), np.arange(3))

    write_pool(tmp_path, 1)
    teachers = [(Fixed(0.8), np.array([0, 1, -1]), 1.0), (Fixed(0.4), np.array([0, -1, -1]), 3.0)]
    labels, _ = label(tmp_path, teachers, classes=("both", "first", "none"), sizes=1.0, filter=dict(box_thresholds=0.1))
    assert labels == {"000.png": ([[50, 0, 60, 10], [0, 0, 10, 10]], pytest.approx([0.8, 0.5]), [1, 0])}


def test_damaged_files_are_made_again_and_only_they(tmp_path):
    write_pool(tmp_path, 24)
    expected, _ = label(tmp_path, [SquareFinder()], sizes=1.0)
    for file in [*tmp_path.glob("predictions/pool_*/*/*.npz"), next(tmp_path.glob("predictions/teacher_*/*.npz"))]:
        file.write_bytes(file.read_bytes()[:500])
    assert label(tmp_path, [teacher := SquareFinder()], sizes=1.0)[0] == expected and teacher.passes == 8


@pytest.mark.parametrize("failures", [2, 99])
def test_a_read_error_is_tried_again_now_and_at_the_next_launch(tmp_path, monkeypatch, failures):
    write_pool(tmp_path, 3)
    left, stock = [failures], builtins.open

    def flaky(file, mode="r", **options):
        if str(file).endswith("001.png") and not options and left[0]:  # when it is decoded
            left[0] -= 1
            raise OSError(errno.ESTALE, "Stale file handle")
        return stock(file, mode, **options)

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(builtins, "open", flaky)
    assert label(tmp_path, [SquareFinder()], sizes=1.0)[1].unreadable == (failures == 99)
    left[0] = 0
    assert label(tmp_path, [teacher := SquareFinder()], sizes=1.0)[1].unreadable == 0 and teacher.passes == (
        failures == 99
    )


def test_a_shard_that_cannot_be_seen_is_never_taken_for_empty(tmp_path, monkeypatch):
    write_pool(tmp_path, 24)
    write = store.PredictionStore.write
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(
        store.PredictionStore, "write", lambda self, n, shard, rows: shard.start == 8 or write(self, n, shard, rows)
    )
    with pytest.raises(MmsslError, match=r"00000008\.npz is missing"):
        label(tmp_path, [SquareFinder()], sizes=1.0)


def test_screening_and_folds_hold_little_for_many_classes():
    import tracemalloc
    from types import SimpleNamespace

    from mmssl.labeling.pool_pass import PoolPass
    from mmssl.selection.screening import draw_sample
    from mmssl.selection.thresholds import ClassThresholdFilter, Thresholds
    from mmssl.splits.folds import assign_folds

    count, classes = 30_000, tuple(map(str, range(1203)))

    def column(level, name, only):
        for start in range(0, count, 1000):
            random, best = np.random.default_rng(start), np.zeros((1000, len(classes)), np.float32)
            best[np.arange(1000)[:, None], random.integers(len(classes), size=(1000, 20))] = random.random((1000, 20))
            yield best[only[start : start + 1000]]

    stored = SimpleNamespace(column=column, num_views=9, pool=SimpleNamespace(groups=np.zeros(count, np.int64)))
    labeling, bar = PoolPass(None, stored, ClassThresholdFilter(), classes, classes), np.full(len(classes), 0.5)
    images = [LabeledImage(n, "", "", 1, 1, None, np.array([n % 1203]), np.array([False])) for n in range(count // 3)]
    tracemalloc.start()
    assign_folds(Annotations(classes, classes, images), range(len(images)), [0.5, 0.5])
    folding = tracemalloc.get_traced_memory()[1]
    labeling._screen(1, np.ones(count, bool), draw_sample(count), Thresholds(bar, bar, bar), count // 10, 0.01)
    screening = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert folding < 20e6 and screening < 700e6


class NearSighted(SquareFinder):
    """Finds the square only where it looks 16 to 64 pixels across. Otherwise it is as sure of a wrong place."""

    def find(self, pixels, view):
        box = super().find(pixels, view).boxes
        blind = not 16 <= box[0, 2] * view.size <= 64
        return Detections(box + blind * box[0, 2], np.array([0.9], np.float32), np.array([0]))


def test_the_holdout_finds_the_focus_and_given_weights_win(tmp_path):
    (tmp_path / "pool").mkdir()
    images = []
    for number, side in enumerate([12, 14, 30, 40, 70, 80]):
        image, path = np.zeros((192, 192, 3), np.uint8), str(tmp_path / f"pool/{number}.png")
        image[:side, :side] = 200, 0, 255
        cv2.imwrite(path, image)
        box = np.array([[0, 0, side, side]], float)
        images.append(LabeledImage(number, path, path, 192, 192, box, np.array([0]), np.array([False])))

    def run(**settings):
        holdout, selection = (
            Annotations(("square",), (0,), images),
            dict(box_thresholds=0.45, uncertain_thresholds=False),
        )
        labels, stats = label(tmp_path, [NearSighted()], holdout=holdout, filter=selection, **settings)
        return stats.focus, [boxes[0][0] < 1 for boxes, _, _ in labels.values()]

    focus, right = run()
    assert 16 <= focus <= 64 and right == [True] * 6
    focus, right = run(size_weights=(1, 2, 3, 2, 1))
    assert focus is None and sum(right) == 2


def test_only_the_views_that_add_something_are_run_on_the_pool(tmp_path):
    class Uneven(SquareFinder):
        """Dark squares show only at half the size, and bright ones at every size."""

        def find(self, pixels, view):
            sizes.append(view.size)
            found = super().find(pixels, view)
            return found if view.size == 0.5 or pixels[..., 0].max() > 128 else Detections()

    sizes = []
    write_pool(tmp_path, 24)
    images = list(iter_pool(tmp_path / "pool"))
    truth = []
    for image in images[:12]:
        pixels = cv2.imread(image.path)
        boxes = SquareFinder().find(pixels, View()).boxes
        truth.append(LabeledImage(*image[:3], *pixels.shape[1::-1], boxes, np.zeros(1, int), np.zeros(1, bool)))
    pool, holdout = PoolIndex.build(images[12:], tmp_path).keyed(), Annotations(("square",), (1,), truth)
    labeler = Labeler(LabelingOptions.of(dict(prune=True)), LabelingData(pool, ("square",), (1,), holdout=holdout))
    labels = labeler.label([(Uneven(), np.array([0]), 1.0)], tmp_path)
    assert labels.stats.views == 2 and set(sizes[-24:]) == {0.5, 1.0} and len(sizes) <= 12 * 5 + 2 * 12 * 2
