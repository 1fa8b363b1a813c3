from dataclasses import replace

import numpy as np
import pytest

from mmssl.evaluation.bootstrap import paired_gain
from mmssl.evaluation.scoring import score
from mmssl.io.records import Detections
from mmssl.io.run_records import Gain

IOUS = {"car": 0.7}


def noisy(truth, seed, noise):
    random = np.random.default_rng(seed)
    return {
        i.id: Detections(i.boxes + random.normal(0, noise, i.boxes.shape), random.random(len(i.boxes)), i.labels)
        for i in truth.images
    }


def test_equal_sides_have_no_gain(make_scene):
    truth, detections = make_scene(0)
    assert paired_gain(truth, [detections], [detections], IOUS, None) == Gain(0, 0, 0)


def test_one_group_leaves_nothing_to_resample(make_scene):
    truth, detections = make_scene(0)
    gain = pytest.approx(score(truth, detections).mAP)
    assert paired_gain(truth, [detections], [{}], None, ["clip"] * 5) == Gain(gain, gain, gain)


def test_equal_to_scoring_each_resample_afresh(make_scene):
    truth, _ = make_scene(1, images=12)
    ours, theirs = [noisy(truth, 0, 4), noisy(truth, 1, 4)], [noisy(truth, 2, 12)]

    def gain(groups):
        images = [image for group in groups for image in truth.images[group::4]]
        sample = replace(truth, images=[replace(image, id=index) for index, image in enumerate(images)])
        maps = [score(sample, dict(enumerate(run[image.id] for image in images)), IOUS).mAP for run in ours + theirs]
        return np.mean(maps[:2]) - maps[2]

    random = np.random.default_rng(5)
    low, high = np.percentile([gain(random.integers(4, size=4)) for _ in range(20)], [2.5, 97.5])
    result = paired_gain(truth, ours, theirs, IOUS, list("abcd") * 3, resamples=20, seed=5)
    assert (result.gain, result.low, result.high) == pytest.approx((gain(range(4)), low, high))
    assert 0 < low < high
