"""From folders, as labelling tools export them, to a detector."""

import json
import shutil

import numpy as np
import pytest
from miniature import mmssl, read
from shapes import CLASSES, write_detector

from mmssl import api
from mmssl.errors import MmsslError
from mmssl.io.annotations import read_annotations
from mmssl.io.export import write_set
from mmssl.io.records import Annotations, LabeledImage
from mmssl.mmconfig.loading import load_config
from mmssl.plan import RunOptions
from mmssl.run import fitting
from mmssl.run.data import load_data
from mmssl.splits.stored import Cuts


def export(shapes, folder, layout):
    if layout == "roboflow":
        for ours, theirs in dict(labeled="train", val="valid", test="test").items():
            shutil.copytree(shapes / ours, folder / theirs)
            content = read(shapes, f"{ours}.json")
            content["categories"].insert(0, dict(id=0, name="shapes"))
            (folder / theirs / "_annotations.coco.json").write_text(json.dumps(content))
        return
    write_set(folder, read_annotations(shapes / "labeled.json", shapes / "labeled"), layout.split()[-1])
    if layout == "bare yolo":
        (folder / "data.yaml").unlink()
        (folder / "classes.txt").write_text("\r\n".join(CLASSES) + "\r\n", encoding="utf-8-sig")
        (folder / "notes.json").write_text("{}")
    if layout == "flat voc":
        for file in [*folder.glob("Annotations/*"), *folder.glob("JPEGImages/*")]:
            file.rename(folder / file.name)
        for name in ("ImageSets", "Annotations", "JPEGImages"):
            shutil.rmtree(folder / name)


def boxes(*sets):
    return sorted(
        (image.file_name.rpartition("/")[2], own.classes[label], *np.round(box).tolist())
        for own in sets
        for image in own.images
        for label, box in zip(image.labels, image.boxes)
    )


@pytest.mark.parametrize("layout", ["coco", "yolo", "bare yolo", "voc", "flat voc", "roboflow"])
def test_every_layout_gives_the_same_boxes(layout, shapes, tmp_path):
    export(shapes, tmp_path / "set", layout)
    cfg = load_config(api.write_config(tmp_path / "set", shapes / "pool", tmp_path / "run"))
    data, truth = load_data(cfg, RunOptions.of(cfg.train_cfg), Cuts()), read_annotations(shapes / "labeled.json")
    assert sorted(cfg.classes) == sorted(CLASSES) and (cfg.input_size, cfg.steps) == (128, 800)
    if layout == "roboflow":
        assert boxes(data.labeled) == boxes(truth)
        assert [own.images[0].file_name for own in (data.holdout, data.test)] == ["val_01.jpg", "test_01.jpg"]
    else:
        assert boxes(data.labeled, data.holdout) == boxes(truth) and data.test is None


def test_names_stay_text_and_an_edited_config_stays(shapes, tmp_path):
    names = ["{{fileDirname}}", 'it\'s "{{$HOME:x}}"', "{{{_base_.steps}}}"]
    content = read(shapes, "labeled.json") | dict(categories=[dict(id=n, name=s) for n, s in enumerate(names, 1)])
    shutil.copytree(shapes / "labeled", tmp_path / "images")
    (tmp_path / "result.json").write_text(json.dumps(content))
    file = api.write_config(tmp_path, shapes / "pool", tmp_path / "run")
    assert load_config(file).classes == tuple(names)
    file.write_text(edited := file.read_text().replace("800", "900"))
    with pytest.raises(MmsslError, match="run: mmssl train"):
        api.write_config(tmp_path, shapes / "pool", tmp_path / "run")
    assert file.read_text() == edited


def test_a_folder_that_could_mean_several_things_is_refused(shapes, tmp_path):
    with pytest.raises(MmsslError, match=r"'labeled\.json', .*Name the one"):
        api.write_config(shapes, shapes / "pool", tmp_path)
    with pytest.raises(MmsslError, match="holds no COCO file"):
        api.write_config(shapes / "pool", shapes / "pool", tmp_path)
    assert not list(tmp_path.iterdir())


def test_fit_learns_and_goes_on_with_its_own_config(shapes, tmp_path):
    """With a narrow backbone from scratch and no second teacher, so that nothing is downloaded."""
    options = {
        "model.backbone": dict(init_cfg=None, base_channels=8, stem_channels=8, frozen_stages=-1),
        "model.neck": [dict(type="mmdet.ChannelMapper", in_channels=[16, 32], out_channels=96, num_outs=3)],
        "train_cfg": dict(teachers=[{}], num_rounds=0, baseline=False),
        "model.test_cfg.nms_pre": 50,
        "steps": 60,
    }
    summary = api.fit(shapes / "labeled.json", shapes / "pool", tmp_path, val=shapes / "val.json", options=options)
    assert summary.best.scores.mAP > 0.3 and summary.data.holdout == 16
    written = (tmp_path / "teacher_1/weights.pth").stat().st_mtime_ns
    mmssl("train", tmp_path / "fit.py")
    assert (tmp_path / "teacher_1/weights.pth").stat().st_mtime_ns == written
    assert (tmp_path / "fit.py").read_text().startswith("# Written by")


def test_a_users_own_detector_takes_the_folders_data_and_classes(shapes, tmp_path):
    model = write_detector(tmp_path / "mine.py", tmp_path / "absent")
    two = read_annotations(shapes / "labeled.json", shapes / "labeled", ("blue", "red"))
    write_set(tmp_path / "set", two, "voc")
    options = {"train_cfg": dict(teachers=[{}], num_rounds=0, baseline=False)}
    summary = api.fit(tmp_path / "set", shapes / "pool", tmp_path / "run", model=model, options=options)
    assert summary.classes == ["blue", "red"] and summary.stages[0].steps == 60 and summary.best.scores.mAP > 0.3
    assert summary.data.labeled + summary.data.holdout == 16 and summary.data.test is None


@pytest.mark.parametrize(("side", "box", "size"), [(512, 26, 512), (1920, 154, 384), (200, 66, 160), (96, 20, 128)])
def test_a_cpu_takes_no_more_pixels_than_the_objects_need(side, box, size, monkeypatch):
    monkeypatch.setattr(fitting, "get_device", lambda: "cpu")
    image = LabeledImage(1, "", "", side, side, np.array([[0, 0, box, box]]), np.zeros(1, int), np.zeros(1, bool))
    assert fitting._recipe(Annotations(("a",), (1,), [image]))["input_size"] == size
