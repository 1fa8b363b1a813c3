import json
import shutil

import cv2
import pytest
from miniature import read, write_config

from mmssl.errors import MmsslError
from mmssl.mmconfig.loading import load_config
from mmssl.plan import RunOptions
from mmssl.run.data import load_data
from mmssl.run.pool import index_pool
from mmssl.splits.stored import Cuts


@pytest.fixture
def root(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


def load(root, extra="", cuts=None, **loop):
    cfg = load_config(write_config(root.parent, root, extra, **loop))
    options = RunOptions.of(cfg.train_cfg)
    return options, load_data(cfg, options, cuts or Cuts())


def edit_images(file, change):
    content = read(file)
    for image in content["images"]:
        image.update(change(image))
    file.write_text(json.dumps(content))


def test_copies_of_scoring_images_are_not_trained_on(root):
    shutil.copy(root / "val/val_00001.jpg", root / "labeled/labeled_00003.jpg")
    smaller = cv2.resize(cv2.imread(str(root / "test/test_00001.jpg")), (144, 96))
    cv2.imwrite(
        str(root / "labeled/labeled_00005.jpg"), cv2.resize(smaller, (192, 128)), [cv2.IMWRITE_JPEG_QUALITY, 60]
    )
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


def test_with_a_cut_holdout_the_validation_file_can_be_the_test_set(root):
    same = "test_dataloader = dict(dataset=dict(ann_file='val.json', data_prefix=dict(img='val/')))"
    assert load(root, same)[1].test is None
    _, data = load(root, same, holdout=0.2)
    assert len(data.test.images) == 6 and str(root / "val/val_00001.jpg") in data.in_use


@pytest.mark.parametrize(("names", "kept"), [(("a", "b"), 12), (("a", "a"), 6), (("a", None), 6), ((None, None), 6)])
def test_videos_are_told_apart_by_name_where_both_files_have_one(root, names, kept):
    for split, name, clips in zip(("labeled", "val"), names, (2, 1)):
        edit_images(root / f"{split}.json", lambda image, clips=clips: dict(video_id=image["id"] % clips))
        videos = [dict(id=number, name=f"{name}{number}") for number in range(clips) if name]
        (root / f"{split}.json").write_text(json.dumps({**read(root, f"{split}.json"), "videos": videos}))
    assert len(load(root, num_folds=1, num_teachers=1)[1].labeled.images) == kept


def test_added_images_move_none_of_the_others(root):
    def parts(cuts, count):
        _, data = load(root, f"train_dataloader = dict(dataset=dict(indices={count}))", cuts, holdout=0.3)
        return {i.id: fold for i, fold in zip(data.labeled.images, data.folds)} | {
            i.id: "out" for i in data.holdout.images
        }

    cuts = Cuts()
    before = parts(cuts, 8)
    cuts.write(root / "split.json")
    assert before.items() <= parts(Cuts.read(root / "split.json"), 12).items()
    assert not before.items() <= parts(Cuts(), 12).items()


def test_added_pool_images_displace_none_that_max_pool_chose(root):
    options, data = load(root, max_pool=5)
    before = [image.path for image in index_pool(options, data, root / "index")[0]]
    shutil.copy(root / "pool/pool_00001.jpg", root / "pool/a.jpg")
    assert [image.path for image in index_pool(options, data, root / "index")[0]] == before
    assert [image.path for image in index_pool(options, data, root / "anew")[0]] != before


def test_a_second_listing_leaves_the_first_as_it_is(root):
    options, data = load(root)
    first, _ = index_pool(options, data, root / "index")
    before = list(first)
    shutil.copy(root / "pool/pool_00001.jpg", root / "pool/a.jpg")
    assert len(index_pool(options, data, root / "index")[0]) == 21 and list(first) == before


@pytest.mark.parametrize(
    "extra",
    [
        "train_dataloader = dict(dataset=dict(ann_file=['first.json', 'second.json']))",
        "train_dataloader = dict(dataset=dict(metainfo=dict(classes='{root}/classes.txt')))",
    ],
)
def test_other_ways_to_name_the_same_data(root, extra):
    content = read(root, "labeled.json")
    for name, ids in (("first", range(1, 6)), ("second", range(6, 13))):
        images, boxes = (
            [r for r in content[key] if r[id_] in ids] for key, id_ in (("images", "id"), ("annotations", "image_id"))
        )
        (root / f"{name}.json").write_text(json.dumps(dict(content, images=images, annotations=boxes)))
    (root / "classes.txt").write_text("\n".join(category["name"] for category in content["categories"]))
    plain, other = load(root)[1].labeled, load(root, extra.format(root=root))[1].labeled
    assert other.classes == plain.classes and (other.box_counts() == plain.box_counts()).all()
