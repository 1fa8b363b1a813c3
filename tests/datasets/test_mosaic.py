import cv2
import numpy as np
import pytest

from mmssl.datasets.mosaic import CropMosaic, FastMosaic
from mmssl.datasets.partners import Partners
from mmssl.datasets.tiles import ImageCache, finish_colours

BOXES = [[100, 80, 220, 200], [400, 240, 600, 400]]


class Squares:
    """Black images, with box k filled in colour channel k."""

    def __init__(self, folder):
        image = np.zeros((480, 640, 3), np.uint8)
        for label, (x0, y0, x1, y1) in enumerate(BOXES):
            image[y0:y1, x0:x1, label] = 255
        self.path = str(folder / "squares.jpg")
        cv2.imwrite(self.path, image, [cv2.IMWRITE_JPEG_QUALITY, 100])

    def __len__(self):
        return 3

    def get_data_info(self, index):
        instances = [dict(bbox=box, bbox_label=label, ignore_flag=0) for label, box in enumerate(BOXES)]
        return dict(img_path=self.path, width=640, height=480, instances=instances, dataset=self)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (FastMosaic, dict(img_scale=(640, 640))),
        (FastMosaic, dict(img_scale=(256, 192), max_translate_ratio=0.5, cache_mb=0)),
        (FastMosaic, dict(img_scale=(320, 320), prob=0)),
        (CropMosaic, dict(img_scale=(256, 256), long_side=400)),
    ],
)
def test_boxes_stay_on_their_objects(tmp_path, kind, settings):
    np.random.seed(0)
    squares, transform, checked = Squares(tmp_path), kind(hsv_gains=(0, 0, 0), min_area_ratio=0, **settings), 0
    for _ in range(25):
        sample = transform(squares.get_data_info(0))
        assert sample["img"].shape[1::-1] == settings["img_scale"]
        painted = sample["img"][..., :2] > 160
        for box, label in zip(sample["gt_bboxes"].numpy(), sample["gt_bboxes_labels"]):
            x0, y0, x1, y1 = box.round().astype(int)
            assert painted[y0 + 2 : y1 - 2, x0 + 2 : x1 - 2, label].all()
            checked += 1
        for box, label in zip(sample["gt_bboxes"].numpy(), sample["gt_bboxes_labels"]):
            x0, y0, x1, y1 = (box + np.array([-1, -1, 1, 1])).round().astype(int).clip(0)
            painted[y0:y1, x0:x1, label] = False
        # Only slivers may be left without a box.
        assert not cv2.erode(painted.astype(np.uint8), np.ones((13, 13))).any()
    assert checked > 25


def test_rotated_and_mixed_samples_keep_both_box_sets(tmp_path):
    np.random.seed(0)
    squares = Squares(tmp_path)
    settings = dict(
        img_scale=(320, 320), scaling_ratio_range=(0.3, 0.3), center_ratio_range=(1, 1), hsv_gains=(0, 0, 0)
    )
    sample = FastMosaic(max_rotate_degree=20, **settings)(squares.get_data_info(0))
    for (x, y), label in zip(sample["gt_bboxes"].centers.int().tolist(), sample["gt_bboxes_labels"]):
        assert sample["img"][y, x, label] > 200
    assert (
        len(sample["gt_bboxes"]) == 8
        and len(FastMosaic(mixup_prob=1, **settings)(squares.get_data_info(0))["gt_bboxes"]) == 16
    )


def test_the_cache_keeps_to_its_budget_and_never_blurs(tmp_path):
    path, cache = Squares(tmp_path).path, ImageCache(0.3)
    assert cache.read(path, 0.5)[1].shape == (240, 320, 3)
    assert cache.read(path, 0.6)[1].shape == (480, 640, 3)
    assert cache.read(path, 0.1)[1] is cache.read(path, 0.5)[1] and cache.budget - cache.used >= 0


def test_colour_jitter_equals_mmyolos():
    from mmyolo.datasets.transforms import YOLOv5HSVRandomAug

    image = np.random.default_rng(0).integers(0, 256, (100, 40, 3), np.uint8)
    for seed in range(5):
        np.random.seed(seed)
        ours = finish_colours(image, (0.015, 0.7, 0.4))
        np.random.seed(seed)
        difference = np.abs(ours.astype(int) - YOLOv5HSVRandomAug()(dict(img=image.copy()))["img"])
        assert difference.mean() < 1.5 and difference.max() <= 12  # it truncates where we round


def test_transforms_and_workers_share_one_budget_for_decoded_images(scenes, monkeypatch):
    from types import SimpleNamespace

    from mmssl.datasets import mosaic, tiles

    first, second = mosaic.FastMosaic(cache_mb=0.6), mosaic.CropMosaic(192, cache_mb=0.6)
    monkeypatch.setattr(tiles, "get_worker_info", lambda: SimpleNamespace(num_workers=4))
    for transform, file in zip([first, second] * 4, (scenes / "pool").iterdir()):
        transform.cache.read(str(file), 1)
    assert first.cache is second.cache and len(first.cache.images) == 2  # of 72 kB each


class Numbered(Squares):
    """Each index has a path of its own, and its number as the label of its boxes."""

    limit = 200

    def __len__(self):
        return 200

    def get_data_info(self, index):
        number = index % self.limit
        instances = [dict(bbox=[0, 0, 64, 48], bbox_label=number, ignore_flag=0)]
        return dict(img_path=str(number), width=64, height=48, instances=instances, dataset=self)


def test_images_beyond_the_cache_serve_several_samples(tmp_path, monkeypatch):
    decoded = []

    def read_image(path, reduce):
        decoded.append(path)
        return np.full((48, 64, 3), int(path), np.uint8)

    monkeypatch.setattr("mmssl.datasets.tiles.read_image", read_image)
    np.random.seed(0)
    images = Numbered(tmp_path)
    transform = FastMosaic(img_scale=(64, 64), hsv_gains=(0, 0, 0), cache_mb=0)
    for step in range(400):
        images.limit = 200 if step < 350 else 10  # as `use_labeled_only` changes what an index gives
        sample = transform(images.get_data_info(step))
        for (x, y), label in zip(sample["gt_bboxes"].centers.int().tolist(), sample["gt_bboxes_labels"]):
            assert sample["img"][y, x, 0] == label < images.limit
    assert len(decoded) < 400 * 1.5


def test_reuse_favours_no_image(tmp_path):
    np.random.seed(0)
    images, partners = Numbered(tmp_path), Partners(reuse=4)
    images.limit = 10
    counts = np.bincount([int(partners.pick(images)["img_path"]) for _ in range(20_000)])
    assert len(counts) == 10 and np.abs(counts / 2000 - 1).max() < 0.15
