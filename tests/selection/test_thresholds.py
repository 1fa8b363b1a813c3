import numpy as np
import pytest

from mmssl.errors import MmsslError
from mmssl.io.records import Detections
from mmssl.selection.calibration import Calibration
from mmssl.selection.ranking import ScoreHistogram
from mmssl.selection.thresholds import ClassThresholdFilter, Evidence

CLASSES = ("honest", "timid", "crowded", "hopeless")


@pytest.fixture(scope="module")
def evidence():
    """50 boxes an image and class, with even scores. They are right as often as the score says, more, or never."""
    rng = np.random.default_rng(0)
    scores, labels = rng.random(20_000), np.repeat(np.arange(4), 5000)
    odds = scores / (1 - scores) * np.array([1, 4, 1, 0])[labels]
    histogram = ScoreHistogram(4)
    histogram.add(scores, labels)
    calibration = Calibration(scores, labels, rng.random(len(scores)) < odds / (1 + odds), np.full(4, 5000))
    return Evidence(CLASSES, histogram, 100, np.array([50, 50, 5, 5]), calibration)


def test_thresholds_follow_precision_and_counts(evidence):
    derived = ClassThresholdFilter().derive(evidence)
    assert derived.box[:3] == pytest.approx([0.5, 0.2, 0.9], abs=0.02)
    assert derived.uncertain[:3] == pytest.approx([0.15, 0.042, 0.7], abs=0.02)


def test_an_undetected_class_gets_no_labels_and_is_not_taught_as_background(evidence):
    derived = ClassThresholdFilter().derive(evidence)
    assert derived.box[3] == np.inf and list(derived.notes) == ["hopeless"]
    kept, uncertain = derived.apply(Detections(np.zeros((3, 4)), np.array([0.99, 0.8, 0.6]), np.full(3, 3)))
    assert kept.scores.tolist() == [0.99, 0.8] and uncertain.all()


def test_given_numbers_win(evidence):
    given = ClassThresholdFilter(dict(Timid=0.95), dict(HOPELESS=0.1, honest=0.3), uncertain_thresholds=False)
    derived = given.derive(evidence)
    assert (derived.box[0], derived.box[3], derived.image[1], derived.notes) == (0.3, 0.1, 0.95, {})
    assert (derived.uncertain == derived.box).all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 200), (dict(num_images=30), 30), (dict(image_share=0.075), 75), (dict(image_thresholds=0.9), 1000)],
)
def test_how_many_images_are_wanted(settings, expected):
    assert ClassThresholdFilter(**settings).wanted(pool_size=1000, labeled_size=20) == expected


@pytest.mark.parametrize("settings", [dict(num_images=0.5), dict(image_share=7.5), dict(min_precision=0)])
def test_senseless_settings_are_refused(settings):
    with pytest.raises(MmsslError, match=next(iter(settings))):
        ClassThresholdFilter(**settings)


@pytest.mark.parametrize(("false_alarms", "turned_off"), [(0, False), (1, False), (30, True)])
def test_a_class_that_the_holdout_lacks_is_turned_off_only_by_many_false_alarms(false_alarms, turned_off):
    scores, pool = np.linspace(0.01, 0.99, 500), ScoreHistogram(2)
    hits = np.random.default_rng(0).random(500) < scores
    pool.add(np.r_[scores, [0.97] * 50], np.repeat([0, 1], [500, 50]))
    wrong = np.full(false_alarms, 0.99999)
    labels = np.repeat([0, 1], [500, false_alarms])
    measured = Calibration(np.r_[scores, wrong], labels, np.r_[hits, wrong < 0], np.array([300, 0]))
    found = ClassThresholdFilter(min_precision=0.01).derive(
        Evidence(("a", "b"), pool, 500, np.array([1, 0.2]), measured)
    )
    assert np.isinf(found.box[1]) == turned_off


def test_soft_labels_reach_down_to_a_small_chance_unless_thresholds_are_given(evidence):
    derived = ClassThresholdFilter().derive(evidence, soft=True)
    assert derived.uncertain[:3] == pytest.approx([0.15, 0.042, 0.15], abs=0.02) and not derived.notes
    assert derived.image.tolist() == derived.uncertain.tolist()
    chances = derived.soft.chance(np.full(4, 0.5), np.arange(4))
    assert chances == pytest.approx([0.5, 0.8, 0.5, 0], abs=0.03)
    assert ClassThresholdFilter(box_thresholds=0.4).derive(evidence, soft=True).soft is None
