import json

import numpy as np
import pytest

from mmssl.datasets.pseudo import PseudoLabelDataset
from mmssl.datasets.sampler import StageSampler
from mmssl.datasets.slots import rarity, share_slots


@pytest.mark.parametrize(("labeled", "pseudo", "share"), [(10, 90, 0.5), (90, 10, 0.5), (7, 100, 0.35), (7, 0, 0.35)])
def test_the_labelled_share_is_met_and_no_image_is_lost(labeled, pseudo, share):
    slots = share_slots(np.arange(labeled + pseudo) >= labeled, share, np.ones(labeled + pseudo))
    assert set(slots) == set(range(labeled + pseudo))
    assert (slots < labeled).mean() == pytest.approx(share if pseudo else 1, abs=0.005)


@pytest.mark.parametrize(("mark", "expected"), [(True, [(0, 0), (3, 0)]), (False, [(0, 0), (1, 1)])])
def test_both_files_are_matched_by_class_name(tmp_path, mark, expected):
    for name, ids in (("labeled", (1, 2)), ("pseudo", (9, 4))):
        content = dict(
            categories=[dict(id=ids[1], name="bus"), dict(id=ids[0], name="car")],
            images=[dict(id=1, file_name=f"{name}.jpg", width=50, height=50)],
            annotations=[dict(image_id=1, category_id=ids[i], bbox=[1, 1, 9, 9], iscrowd=i) for i in (0, 1)],
        )
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    dataset = PseudoLabelDataset(
        tmp_path / "labeled.json",
        str(tmp_path / "pseudo.json"),
        mark_uncertain=mark,
        metainfo=dict(classes=("Car", "Bus")),
    )
    assert len(dataset) == 2 and dataset[0]["dataset"] is dataset
    for index in range(2):
        assert [(box["bbox_label"], box["ignore_flag"]) for box in dataset[index]["instances"]] == expected


def test_ranks_and_epochs_share_one_series_of_shuffles():
    drawn = []
    for rank in range(2):
        sampler = StageSampler(range(7), per_epoch=3, total=7, shuffle_seed=1)
        sampler.rank, sampler.world_size = rank, 2
        for epoch in range(3):
            sampler.set_epoch(epoch)
            drawn += sampler
    assert np.bincount(drawn).tolist() == [2] * 7


def test_rarity_counts_labelled_images_and_has_a_limit():
    labels = [[0, 0]] * 94 + [[0, 1]] * 5 + [[0, 2]] + [[1]] * 50 + [[], [3]]
    weights = rarity([*labels, *[[4]] * 25], np.isin(np.arange(177), range(100, 152)))
    assert weights[[0, 94, 99, 100, 150, 151, 152]].tolist() == [1, 4, 4, 4, 1, 1, 2]


@pytest.mark.parametrize("seed", range(20))
def test_repeats_follow_the_weights_and_keep_the_share(seed):
    random = np.random.default_rng(seed)
    pseudo, weights = random.random(300) < random.uniform(0.1, 0.9), random.uniform(1, 4, 300)
    counts = np.bincount(share_slots(pseudo, 0.35, weights), minlength=300)
    assert counts.min() >= 1 and counts[~pseudo].sum() / counts.sum() == pytest.approx(0.35, abs=0.005)
    for side in (pseudo, ~pseudo):
        assert counts[side] == pytest.approx(weights[side] * counts[side].sum() / weights[side].sum(), abs=1.1)


def test_a_soft_label_is_shown_with_the_square_of_its_odds(tmp_path):
    chances = [1.0, 0.7, 0.2, 0.0]
    boxes = [
        dict(image_id=1, category_id=1, bbox=[n, 1, 9, 9], chance=p, iscrowd=p < 0.5) for n, p in enumerate(chances)
    ]
    boxes.append(dict(boxes[2], image_id=2))
    for name in ("labeled", "pseudo"):
        images = [dict(id=n, file_name=f"{name}_{n}.jpg", width=50, height=50) for n in (1, 2)]
        content = dict(categories=[dict(id=1, name="car")], images=images, annotations=boxes)
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    files = tmp_path / "labeled.json", str(tmp_path / "pseudo.json")
    dataset = PseudoLabelDataset(*files, mark_uncertain=True, filter_cfg=dict(filter_empty_gt=True))
    assert len(dataset) == 3  # a pool image with nothing but an unlikely box is not empty
    np.random.seed(0)
    drawn = [box for _ in range(2000) for box in dataset[1]["instances"]]
    assert np.bincount([int(box["bbox"][0]) for box in drawn], minlength=4) / 2000 == pytest.approx(
        [1, 49 / 58, 1 / 17, 0], abs=0.025
    )
    assert {(box["bbox_label"], box["ignore_flag"]) for box in drawn} == {(0, 0)}
    assert [box["bbox_label"] for box in dataset[0]["instances"]] == [0, 0, 1, 1]  # labelled boxes are never drawn
