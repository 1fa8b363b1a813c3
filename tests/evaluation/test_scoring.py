import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import to_builtins
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmssl.errors import MmsslError
from mmssl.evaluation import matching
from mmssl.evaluation.scoring import match, score
from mmssl.io.annotations import write_coco
from mmssl.io.records import Annotations, Detections, LabeledImage
from mmssl.io.results import write_results


def one_image(boxes, ignore=None):
    ignore = np.array(ignore or [False] * len(boxes), bool)
    image = LabeledImage("1", "", "", 9999, 99, np.reshape(boxes, (-1, 4)), np.zeros(len(boxes), int), ignore)
    return Annotations(("car", "bus"), (1, 2), [image])


def found(boxes, scores, label=0):
    return {1: Detections(np.array(boxes, float), np.array(scores), np.full(len(boxes), label))}


def test_no_detections_score_zero_and_no_truth_is_an_error():
    zeros = {"mAP": 0, "AP": 0, "AP50": 0}
    assert to_builtins(score(one_image([[0, 0, 9, 9]]), {})) == zeros | {"classes": {"car": {"iou": 0.5} | zeros}}
    with pytest.raises(MmsslError, match="no true box"):
        score(one_image([]), found([[0, 0, 9, 9]], [1]))


def test_each_class_has_its_own_iou():
    truth, detections = one_image([[0, 0, 100, 10]]), found([[0, 0, 62, 10]], [0.9])
    assert to_builtins(score(truth, detections, {"Car": 0.7}).classes) == {
        "car": {"iou": 0.7, "mAP": 0, "AP": 0.3, "AP50": 1}
    }
    assert score(truth, detections, {"bus": 0.7}).mAP == 1


def test_no_cap_on_detections():
    boxes = [[x, 0, x + 5.1, 5.1] for x in range(0, 9000, 6)]
    scores = score(one_image(boxes), found(boxes, np.linspace(0.1, 1, len(boxes))), 1.0)
    assert (scores.mAP, scores.AP) == (1, 1)


def test_matches_tell_hits_duplicates_and_crowds_apart():
    truth = one_image([[0, 0, 10, 10], [50, 0, 99, 99]], [False, True])
    boxes = [[0, 0, 10, 10], [60, 0, 70, 10], [0, 0, 10, 9], [70, 0, 80, 10]]
    matches = match(truth, found(boxes, [0.2, 0.9, 0.5, 0.1]) | {"elsewhere": Detections()})
    assert matches.scores.tolist() == [0.9, 0.5, 0.2, 0.1]
    assert matches.hit.tolist() == [False, True, False, False]
    assert matches.ignored.tolist() == [True, False, False, True]
    assert (matches.image.tolist(), matches.truths.tolist()) == ([0] * 4, [[1, 0]])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 9999), car=st.sampled_from([0.1, 0.5, 0.7, 1.0]), most=st.sampled_from([2, 12, 40]))
def test_equal_to_pycocotools(make_scene, tmp_path_factory, seed, car, most):
    truth, detections = make_scene(seed, most=most)
    folder = tmp_path_factory.mktemp("scene")
    write_coco(folder / "truth.json", truth)
    write_results(folder / "results.json", detections.items(), truth.category_ids)
    coco = COCO(folder / "truth.json")
    run = COCOeval(coco, coco.loadRes(str(folder / "results.json")), "bbox")
    run.params.iouThrs = np.append(run.params.iouThrs, car)
    run.params.maxDets, run.params.areaRng = [1000], run.params.areaRng[:1]
    run.evaluate()
    run.accumulate()
    aps = dict(zip(("bus", "none", "car"), run.eval["precision"][..., 0, 0].mean(axis=1).T))
    expected = {
        name: {
            "iou": car if name == "car" else 0.5,
            "mAP": ap[-1 if name == "car" else 0],
            "AP": ap[:10].mean(),
            "AP50": ap[0],
        }
        for name, ap in aps.items()
        if ap[0] >= 0
    }
    scores = to_builtins(score(truth, detections, {"car": car}))
    assert scores["classes"] == {name: pytest.approx(own, abs=1e-9) for name, own in expected.items()}
    for key in ("mAP", "AP", "AP50"):
        assert scores[key] == pytest.approx(np.mean([own[key] for own in expected.values()]), abs=1e-9)


def test_chunking_changes_nothing(make_scene, monkeypatch):
    whole = score(*make_scene(0))
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 3)
    assert score(*make_scene(0)) == whole


@pytest.mark.parametrize(
    ("ious", "label", "message"), [(70, 0, "at most 1"), ({"van": 0.5}, 0, "names 'van'"), (None, 2, "num_classes")]
)
def test_mistakes(ious, label, message):
    with pytest.raises(MmsslError, match=message):
        score(one_image([[0, 0, 9, 9]]), found([[0, 0, 9, 9]], [1], label), ious)
