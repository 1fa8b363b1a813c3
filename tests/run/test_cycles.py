"""Going round again with corrected labels."""

import shutil
from dataclasses import replace

import pytest
from miniature import edit, mmssl, names, read, stamps
from shapes import write_learner, write_shapes

from mmssl import api
from mmssl.errors import MmsslError
from mmssl.io.annotations import read_annotations
from mmssl.io.export import write_set
from mmssl.mmconfig.loading import load_config
from mmssl.run.setup import RunSetup


def truth(data, split, count):
    whole = read_annotations(data / f"{split}.json", data / split)
    return replace(whole, images=whole.images[:count])


def test_cycles_add_labels_and_images_and_keep_the_rest(learnt):
    data, first, second = learnt / "data", learnt / "run", learnt / "second"
    corrected, (old,), (leak,) = truth(data, "pool", 5), truth(data, "labeled", 1).images, truth(data, "val", 1).images
    corrected.images += [replace(old, labels=(old.labels + 1) % 3), leak]
    write_set(learnt / "export", corrected, "yolo", queue=True)
    more, before = write_shapes(learnt / "more", dict(fresh=3)) / "fresh", stamps(first, "*")
    options = "--cfg-options", "train_cfg.rpg.review_images=4", "train_cfg.round_steps=50"
    mmssl("fit", "--from", first, "--labeled", learnt / "export", "--unlabeled", more, "--work-dir", second, *options)

    assert stamps(first, "*") == before
    summary, earlier = read(second, "summary.json"), read(first, "summary.json")
    given, round_ = summary["stages"]
    assert given["scores"] == earlier["best"]["scores"] and not round_["trained_on_scored_images"]
    assert round_["steps"] == 30 and round_["scores"]["mAP"] > 0.4
    trained = names(second, "round_1/inputs/labeled.json")
    assert len(trained) == 21 and "6_labeled_01.jpg" in trained and not {"labeled_01.jpg", "7_val_01.jpg"} & trained
    assert (round_["labels"]["pool_images"], round_["labels"]["copies"]) == (27, 5)
    pseudo = names(second, "round_1/pseudo_labels.json")
    assert "fresh_01.jpg" in pseudo and "pool_06.jpg" in pseudo and "pool_01.jpg" not in pseudo
    for name in ("holdout", "test"):
        assert read(second, f"inputs/{name}.json") == read(first, f"inputs/{name}.json")
    assert [cycle["labeled"] for cycle in summary["cycles"]] == [16, 21]
    assert summary["cycles"][0]["test"] == earlier["final"]["scores"]
    assert "Score by cycle" in (second / "report.html").read_text()

    # The queue's own file, as a tool exports it without images, and with the first run gone.
    shutil.rmtree(first)
    assert len(names(second, "round_1/review_queue.json")) == 4
    (learnt / "bare").mkdir()
    file = shutil.copy(second / "round_1/review/annotations/instances_train.json", learnt / "bare/result.json")
    setup = RunSetup(load_config(api.write_config(file, None, learnt / "third", continue_from=second)))
    assert len(setup.data.labeled.images) == 25 and len(setup.earlier.cycles) == 2 and len(setup.pool_sources) == 2


def test_a_config_that_still_lists_a_cut_hold_out_does_not_train_on_it(learnt):
    loop = dict(holdout=0.25, num_rounds=0, teachers=[str(learnt / "run/best.pth")])
    mmssl("train", write_learner(learnt, learnt / "data", **loop), "--work-dir", learnt / "cut")
    edit(learnt / "data/labeled.json", lambda content: [box.update(category_id=1) for box in content["annotations"]])
    config = write_learner(learnt, learnt / "data", continue_from=str(learnt / "cut"), **loop)
    data = RunSetup(load_config(config, work_dir=learnt / "next")).data
    assert data.labeled.box_counts().tolist() == [24, 0, 0] and data.holdout.box_counts()[1:].any()
    assert {image.file_name.rpartition("/")[2] for image in data.holdout.images} == names(
        learnt, "cut/inputs/holdout.json"
    )


def test_what_cannot_be_continued_is_refused_and_nothing_is_written(learnt):
    data, run = learnt / "data", learnt / "run"
    before = stamps(run, "*")
    with pytest.raises(SystemExit, match="needs a --work-dir outside it"):
        mmssl("train", write_learner(learnt, data, continue_from=str(run)))
    assert stamps(run, "*") == before

    def refused(message, labeled=None, earlier=run, **others):
        with pytest.raises(MmsslError, match=message):
            api.fit(labeled, work_dir=learnt / "next", continue_from=earlier, **others)

    write_set(learnt / "export", replace(truth(data, "pool", 6), classes=("red", "green", "pink")), "voc")
    refused("but now there are .*'pink'", learnt / "export")
    refused("something new")
    refused("drop --val", data / "labeled.json", val=data / "val.json")
    refused("no summary.json", data / "labeled.json", data)
    shutil.copy(run / "teacher_1/stage.json", run / "best.pth")
    refused("not the file that its run wrote", data / "labeled.json")
    assert not (learnt / "next").exists()
