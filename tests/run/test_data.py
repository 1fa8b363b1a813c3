import json
import shutil

import pytest
from miniature import read, write_config

from mmssl.errors import MmsslError
from mmssl.mmconfig.loading import load_config
from mmssl.plan import Options
from mmssl.run.data import index_pool, load_data


@pytest.fixture
def root(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


def load(root, extra="", **loop):
    cfg = load_config(write_config(root.parent, root, extra, **loop))
    options = Options.of(cfg.train_cfg)
    return options, load_data(cfg, options)


def edit_images(file, change):
    content = read(file)
    for image in content["images"]:
        image.update(change(image))
    file.write_text(json.dumps(content))


def test_copies_of_scoring_images_are_not_trained_on(root):
    shutil.copy(root / "val/val_00001.jpg", root / "labeled/labeled_00003.jpg")
    shutil.copy(root / "test/test_00001.jpg", root / "labeled/labeled_00005.jpg")
    _, data = load(root)
    assert {image.id for image in data.labeled.images} == set(range(1, 13)) - {3, 5}
    assert sum(note.startswith("1 labelled images lie in") for note in data.notes) == 2


def test_a_holdout_clip_reaches_neither_training_nor_the_pool(root):
    edit_images(root / "labeled.json", lambda image: dict(clip=image["id"] // 2))
    edit_images(root / "pool.json", lambda image: dict(clip=image["id"] % 10))
    options, data = load(
        root, holdout=0.3, group_field="clip", unlabeled=str(root / "pool.json"), image_dir=str(root / "pool")
    )
    held = {image.fields["clip"] for image in data.holdout.images}
    pool, notes = index_pool(options, data, root / "index")
    used = [*data.labeled.images, *(image for shard in pool.shards for image in pool.read(shard).values())]
    assert held and not held & {image.fields["clip"] for image in used}
    assert len(pool) == 20 - 2 * len(held) and notes[0].startswith(f"{2 * len(held)} pool images share a group")
    assert len({(image.fields["clip"], fold) for image, fold in zip(data.labeled.images, data.folds)}) == 7 - len(held)


def test_validating_on_the_training_file_cuts_a_holdout(root):
    _, data = load(
        root, "val_dataloader = dict(dataset=dict(ann_file='labeled.json', data_prefix=dict(img='labeled')))"
    )
    assert len(data.labeled.images) + len(data.holdout.images) == 12 and data.holdout_source.startswith("10%")


def test_a_test_set_that_is_the_holdout_does_not_count(root):
    shutil.copy(root / "val.json", root / "test.json")
    assert load(root, "test_dataloader = dict(dataset=dict(data_prefix=dict(img='val')))")[1].test is None


def test_all_faults_surface_at_once(root):
    (root / "labeled/labeled_00002.jpg").unlink()
    (root / "val/val_00004.jpg").write_bytes(b"")
    with pytest.raises(MmsslError, match=r"(?s)labeled\.json.*labeled_00002.*val\.json.*val_00004"):
        load(root)


def test_yolo_labels_give_the_same_data(root):
    _, coco = load(root)
    for split, images in (("train", coco.labeled.images), ("val", coco.holdout.images)):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for image in images:
            shutil.copy(image.path, root / "images" / split)
            rows = [
                f"{label} {(x0 + x1) / 384} {(y0 + y1) / 256} {(x1 - x0) / 192} {(y1 - y0) / 128}\n"
                for label, (x0, y0, x1, y1) in zip(image.labels, image.boxes)
            ]
            (root / "labels" / split / image.file_name).with_suffix(".txt").write_text("".join(rows))
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {list(coco.labeled.classes)}\n")
    _, yolo = load(
        root, "train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(ann_file='data.yaml'))"
    )
    assert yolo.test is None
    for ours, theirs in zip(
        yolo.labeled.images + yolo.holdout.images, coco.labeled.images + coco.holdout.images, strict=True
    ):
        assert ours.boxes == pytest.approx(theirs.boxes) and (ours.labels == theirs.labels).all()
