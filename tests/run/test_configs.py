"""Stages keep what the user's config means."""

import ast
import os
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch
from miniature import edit, mmssl, names, read
from mmdet.datasets import CocoDataset
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.registry import DATASETS, HOOKS, METRICS
from mmengine.runner import Runner
from PIL import Image
from shapes import CLASSES, TWO_STAGE, write_learner

from mmssl.compat.config_files import config_text
from mmssl.mmconfig.loading import load_config
from mmssl.run.setup import RunSetup
from mmssl.run.steps import write_inputs
from mmssl.training.stage_config import Launch

QUICK = dict(round_steps=4, rpg=dict(sizes=1.0))
NOTED = {}


@HOOKS.register_module(force=True)
class Notes(Hook):
    """By stage and step, the batch's images and the model's weights."""

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if "rehearsal" not in runner.work_dir:
            weights = {name: tensor.clone() for name, tensor in runner.model.state_dict().items()}
            paths = [Path(sample.img_path) for sample in data_batch["data_samples"] if hasattr(sample, "img_path")]
            NOTED.setdefault(runner.experiment_name.rsplit("_", 2)[0], []).append(
                SimpleNamespace(weights=weights, paths=paths)
            )


@METRICS.register_module(force=True)
class Scripted(BaseMetric):
    """The user's own metric. It peaks at a stage's second validation, or in the baseline at its first."""

    default_prefix = "mine"
    calls = 0

    def process(self, data_batch, data_samples):
        self.results.append(0)

    def compute_metrics(self, results):
        self.calls += 1
        return dict(mAP=1 / (1 + abs(self.calls - (1 if "baseline" in list(NOTED or [""])[-1] else 2))))


def given_teacher(learnt, extra, **loop):
    NOTED.clear()
    teachers = [str(learnt / "run/teacher_1/weights.pth")]
    config = write_learner(learnt, learnt / "data", extra, teachers=teachers, **QUICK | loop)
    mmssl("train", config, "--work-dir", learnt / "next")
    return learnt / "next"


def test_the_users_metric_chooses_the_weights_and_a_baseline_keeps_its_rounds_steps(learnt):
    extra = """
val_evaluator = dict(type='mmengine.Scripted')
default_hooks['checkpoint'].update(save_best='mine/mAP')
custom_hooks = [dict(type='mmengine.Notes'),
    dict(type='EarlyStoppingHook', monitor='mine/mAP', patience=2, min_delta=0.01)]
"""
    run = given_teacher(learnt, extra, val_interval=2, round_steps=60, baseline=True)
    assert [stage["steps"] for stage in read(run, "summary.json")["stages"]] == [None, 8, 8]
    for stage, step in (("round_1", 4), ("baseline/round_1", 2)):
        steps, kept = NOTED[stage.replace("/", "_")], torch.load(run / stage / "weights.pth")["state_dict"]
        assert len(steps) == 8 and all(torch.equal(kept[name], own) for name, own in steps[step - 1].weights.items())


def test_a_round_ends_on_labelled_images_and_takes_its_overrides(learnt):
    extra = """
del train_dataloader['collate_fn']
model['data_preprocessor']['type'] = 'mmdet.DetDataPreprocessor'
train_pipeline[-1]['meta_keys'] = ('img_path',)
custom_hooks = [dict(type='mmengine.Notes')]
"""
    anchors = dict(bbox_head=dict(prior_generator=dict(base_sizes=[[(24, 24)]])))
    overrides = dict(model=anchors, train_dataloader=dict(batch_size=6))
    run = given_teacher(learnt, extra, round_steps=20, labeled_finish=0.5, round_overrides=overrides)
    folders = [[path.parent.name for path in step.paths] for step in NOTED["round_1"]]
    assert {len(step) for step in folders} == {6} and {name for step in folders[11:] for name in step} == {"labeled"}
    assert 0.5 < sum(step.count("pool") for step in folders[:10]) / 60 < 0.8

    # The round is scored, and later used, with its own anchors.
    weights, stored = run / "round_1/weights.pth", read(next(run.glob("round_1/results_holdout_*")))
    arguments = "--images", learnt / "data/val.json", "--out", learnt / "val.json"
    mmssl("predict", learnt / "config.py", weights, *arguments)
    top = max(stored, key=lambda box: box["score"])
    assert pytest.approx(top["bbox"], abs=0.5) in [box["bbox"] for box in read(learnt, "val.json")]
    mmssl(
        "predict",
        learnt / "detector.py",
        weights,
        *arguments,
        "--sizes",
        96,
        "--cfg-options",
        "model.bbox_head.prior_generator.base_sizes=[[(24,24)]]",
    )
    assert pytest.approx(top["bbox"], abs=0.5) in [box["bbox"] for box in read(learnt, "val.json")]


def stage_loader(config, folder):
    setup = RunSetup(load_config(config))
    stage = setup.plan[0]
    recipe, images = setup.recipe(stage), setup.data.training_images(stage)
    write_inputs(folder, labeled=images)
    cfg = recipe.build(Launch(folder, *recipe.schedules(images, 0, images, 1), None))
    return setup, Runner.build_dataloader(cfg.train_dataloader, seed=0)


def test_concatenated_sets_keep_their_own_repeats_and_pipelines(shapes, tmp_path):
    extra = (
        TWO_STAGE
        + """
first = dict(train_dataloader['dataset'], indices=3)
first['pipeline'] = [*train_pipeline[:-1], dict(type='PackDetInputs', meta_keys=('img_path', 'img_shape'))]
second = dict(first, ann_file='pool.json', data_prefix=dict(img='pool'), indices=8)
second['pipeline'] = [*train_pipeline[:-1], dict(type='Resize', scale=(48, 32)), first['pipeline'][-1]]
train_dataloader['dataset'] = dict(type='ConcatDataset',
    datasets=[dict(type='RepeatDataset', times=4, dataset=first), second])
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1)
"""
    )
    config = write_learner(tmp_path, shapes, extra, num_folds=1)

    def drawn(loader):
        return Counter((sample.img_path, sample.img_shape) for batch in loader for sample in batch["data_samples"])

    ours, stock = stage_loader(config, tmp_path)[1], load_config(config).train_dataloader
    stock.sampler = dict(type="DefaultSampler")
    assert drawn(ours) == drawn(Runner.build_dataloader(stock)) and sorted(drawn(ours).values()) == [1] * 8 + [4] * 3


@DATASETS.register_module(force=True)
class Weighed(CocoDataset):
    """Reads one more entry, and makes samples in its own way."""

    METAINFO = dict(classes=CLASSES)  # noqa: RUF012

    def parse_data_info(self, raw):
        return dict(super().parse_data_info(raw), heaviness=raw["raw_img_info"]["img_id"] / 2)

    def prepare_data(self, idx):
        sample = super().prepare_data(idx)
        sample["data_samples"].set_metainfo(dict(heaviness=self.get_data_info(idx).get("heaviness")))
        return sample


def test_a_subclass_keeps_its_ids_fields_entries_and_samples(learnt):
    def change(content):
        for record, key in [
            *((c, "id") for c in content["categories"]),
            *((b, "category_id") for b in content["annotations"]),
        ]:
            record[key] *= 10
        for image in content["images"]:
            image["weather"] = "rain"

    edit(learnt / "data/labeled.json", change)
    extra = TWO_STAGE + "train_dataloader['dataset'].update(type='mmengine.Weighed', metainfo=None)\n"
    extra += "train_pipeline[-1]['meta_keys'] = ('img_id',)"
    setup, loader = stage_loader(write_learner(learnt, learnt / "data", extra), learnt / "stage")
    assert setup.data.labeled.category_ids == (10, 20, 30) and setup.data.labeled.images[0].fields == dict(
        weather="rain"
    )
    assert all(sample.heaviness == sample.img_id / 2 for sample in next(iter(loader))["data_samples"])


def write_voc(data):
    for split in ("labeled", "val"):
        content = read(data, f"{split}.json")
        (data / f"{split}.txt").write_text("\n".join(image["file_name"][:-4] for image in content["images"]))
        for image in content["images"]:
            objects = "".join(
                f"<object><name>{CLASSES[box['category_id'] - 1]}</name>"
                f"<bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
                f"<xmax>{x + w + 1}</xmax><ymax>{y + h + 1}</ymax></bndbox></object>"
                for box in content["annotations"]
                for x, y, w, h in [box["bbox"]] * (box["image_id"] == image["id"])
            )
            (data / split / image["file_name"]).with_suffix(".xml").write_text(f"<annotation>{objects}</annotation>")
    return """
for loader, split in ((train_dataloader, 'labeled'), (val_dataloader, 'val')):
    loader['dataset'].update(type='mmdet.XMLDataset', ann_file=split + '.txt', data_prefix=dict(sub_data_root=''),
        img_subdir=split, ann_subdir=split, batch_shapes_cfg=None)
del val_dataloader['dataset']['batch_shapes_cfg']
train_dataloader['dataset']['filter_cfg'] = dict(filter_empty_gt=True, min_size=32, bbox_min_size=4)
train_pipeline[2] = dict(type='Mosaic', img_scale=(48, 32), pre_transform=train_pipeline[:2])
test_pipeline.insert(2, dict(type='mmdet.LoadAnnotations'))
val_evaluator = dict(type='mmdet.VOCMetric', metric='mAP')
param_scheduler = [dict(type='ReduceOnPlateauLR', monitor='pascal_voc/mAP', rule='greater')]
"""


def test_voc_under_a_yolo_config_keeps_its_metric_and_names_its_bad_files(learnt):
    extra = write_voc(learnt / "data")
    run = given_teacher(learnt, extra, val_interval=30)
    assert "pascal_voc/mAP" in next(run.glob("round_1/*/*.log")).read_text()
    assert read(run, "teacher_1/stage.json")["scores"] == read(learnt, "run/teacher_1/stage.json")["scores"]
    (learnt / "data/labeled/labeled_02.xml").write_text("<annotation>")
    (learnt / "data/val/val_03.jpg").write_bytes(b"")
    with pytest.raises(SystemExit, match=r"(?s)labeled_02\.xml.*val_03"):
        mmssl("check", learnt / "config.py", "--cfg-options", f"work_dir={learnt / 'new'}")


def test_a_pure_python_config_with_odd_names_and_wandb(learnt, monkeypatch):
    wandb, logged = ModuleType("wandb"), []

    def log(values, **options):
        assert wandb.run, "the run has finished"
        logged.extend(values)

    wandb.run, wandb.config, wandb.log = None, SimpleNamespace(update=lambda *a, **k: None), log
    wandb.init = lambda **options: setattr(wandb, "run", SimpleNamespace(dir=".", log_code=lambda **options: None))
    wandb.join = lambda: setattr(wandb, "run", None)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    odd = ["day\\a.jpg", os.fsdecode(b"stra\xdfe.jpg")]
    for number, name in enumerate(odd, 1):
        (learnt / f"data/pool/pool_0{number}.jpg").rename(learnt / "data/pool" / name)

    rpg = dict(sizes=1.0, filter=dict(box_thresholds=0.05))
    extra = "visualizer = dict(type='Visualizer', vis_backends=[dict(type='WandbVisBackend')])"
    extra += "\nnotes = {\"it's\": float('inf')}"
    cfg = load_config(
        write_learner(learnt, learnt / "data", extra, teachers=str(learnt / "run/best.pth"), round_steps=4, rpg=rpg)
    )
    text = config_text(cfg).replace("type='nms'", "type=nms").replace("type='YOLODetector'", "type=YOLODetector")
    text = text.replace("float('inf')", "1e999").replace("type='AdamW'", "type=AdamW")
    (learnt / "pure.py").write_text(
        f"from mmcv.ops import nms\nfrom mmyolo.models import YOLODetector\nfrom torch.optim import AdamW\n{text}"
    )
    mmssl("train", learnt / "pure.py", "--work-dir", learnt / "next")

    assert len(names(learnt, "next/round_1/pseudo_labels.json")) == 24 and {"loss", "self_training/AP"} <= set(logged)
    for file in learnt.glob("next/**/*.py"):
        ast.parse(file.read_text())
    stage = Config.fromfile(next(learnt.glob("next/round_1/*.py")))
    assert stage.notes == {"it's": float("inf")} and callable(stage.model.test_cfg.nms.type)


def test_a_loader_that_ignores_orientation_gets_labels_on_the_stored_pixels(learnt):
    exif = Image.Exif()
    exif[0x0112] = 6
    for file in (learnt / "data/labeled/labeled_01.jpg", learnt / "data/pool/pool_01.jpg"):
        Image.open(file).copy().save(file, exif=exif.tobytes(), quality=95)
    extra = "train_pipeline[0]['color_type'] = test_pipeline[0]['color_type'] = 'color_ignore_orientation'"
    labels = read(
        given_teacher(learnt, extra, rpg=dict(sizes=1.0, filter=dict(box_thresholds=0.05))),
        "round_1/pseudo_labels.json",
    )
    assert {(image["width"], image["height"]) for image in labels["images"]} == {(96, 64)} and len(
        labels["images"]
    ) == 24


def test_the_step_ema_averages_after_optimiser_steps_only():
    from mmssl.training.hooks import StepEMAHook

    hook, model = StepEMAHook(momentum=0.5), torch.nn.Linear(1, 1, bias=False)
    runner = SimpleNamespace(model=model, iter=0, optim_wrapper=SimpleNamespace())
    hook.before_run(runner)
    for value, updates in ((2, True), (100, False), (4, True)):
        torch.nn.init.constant_(model.weight, value)
        runner.optim_wrapper.should_update = lambda updates=updates: updates
        hook.after_train_iter(runner, 0)
    assert hook.ema_model.module.weight.item() == 3
