"""Teachers with a config of their own, and those of `transformers`."""

import json
from pathlib import Path

import huggingface_hub
import pytest
import torch
from miniature import mmssl, read
from PIL import Image
from safetensors.torch import save_file
from shapes import CLASSES, TWO_STAGE, write_detector, write_learner

from mmssl import api
from mmssl.evaluation.scoring import score
from mmssl.io.annotations import read_annotations
from mmssl.io.results import read_results
from mmssl.mmconfig.loading import load_config


def mean_ap(data, results):
    truth = read_annotations(data / "val.json")
    return score(truth, read_results(results, truth.category_ids)).mAP


def test_a_config_is_trained_as_a_teacher_and_the_student_gets_its_own_start(shapes, tmp_path):
    # It names data that the user does not have, and another number of classes.
    guest = write_detector(
        tmp_path / "two_stage.py", "elsewhere", TWO_STAGE + "model['roi_head']['bbox_head']['num_classes'] = 80"
    )
    config, run = (
        write_learner(tmp_path, shapes, teachers=[str(guest)], baseline=True, rpg=dict(sizes=1.0)),
        tmp_path / "run",
    )
    mmssl("train", config)
    stages = {stage["name"]: stage for stage in read(run, "summary.json")["stages"]}
    assert list(stages) == ["teacher_1", "start", "round_1", "baseline/round_1"]
    assert min(stage["scores"]["mAP"] for stage in stages.values()) > 0.4 and stages["round_1"]["labels"]["views"] == 1
    starts = {read(run, name, "stage.json")["fingerprint"]["starting weights"] for name in list(stages)[2:]}
    assert starts == {read(run, "start/stage.json")["weights"]}
    best, teacher = (torch.load(run / file)["state_dict"] for file in ("best.pth", "teacher_1/weights.pth"))
    assert any("roi_head" in name for name in teacher) and not any("roi_head" in name for name in best)

    # As a checkpoint with its config, it gives the stock model's answer: on a compiled mmcv too.
    write_detector(guest, "elsewhere", TWO_STAGE)
    arguments = "--images", shapes / "val.json", "--out", tmp_path / "found.json"
    mmssl("predict", config, guest, run / "teacher_1/weights.pth", *arguments)
    assert mean_ap(shapes, tmp_path / "found.json") == pytest.approx(stages["teacher_1"]["scores"]["mAP"], abs=0.03)


def test_predict_trains_a_config_that_comes_alone(shapes, tmp_path):
    config, guest = write_learner(tmp_path, shapes), write_detector(tmp_path / "guest.py", "elsewhere")
    mmssl("predict", config, guest, "--images", shapes / "val.json", "--out", tmp_path / "found.json")
    assert mean_ap(shapes, tmp_path / "found.json") > 0.5 and (tmp_path / "found_teachers/guest/best.pth").exists()


def test_classes_are_matched_by_name(learnt):
    """The same weights, said to call red blue and green lime."""
    checkpoint = torch.load(learnt / "run/teacher_1/weights.pth")
    torch.save(dict(checkpoint, meta=dict(dataset_meta=dict(classes=("Blue", "lime", "RED")))), learnt / "other.pth")
    arguments = learnt / "config.py", "--images", learnt / "data/val.json", "--out", learnt / "found.json"

    def labels(checkpoint, *options):
        mmssl("predict", arguments[0], checkpoint, *arguments[1:], *options)
        return {
            (box["image_id"], *box["bbox"]): box["category_id"]
            for box in read(learnt, "found.json")
            if box["score"] > 0.2
        }

    own = labels(learnt / "run/teacher_1/weights.pth")
    assert labels(learnt / "other.pth") == {box: 4 - id_ for box, id_ in own.items() if id_ != 2}
    assert labels(learnt / "other.pth", "--class-map", "lime=green") == {box: 4 - id_ for box, id_ in own.items()}
    with pytest.raises(SystemExit, match="Did you mean 'lime'"):
        labels(learnt / "other.pth", "--class-map", "limes=green")
    with pytest.raises(SystemExit, match="cannot rename 'lime to yellow'"):
        labels(learnt / "other.pth", "--class-map", "lime=yellow")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Folders that stand in for the hub's repositories, as `hub/OWNER/MODEL/REVISION`."""

    def snapshot(repository, revision=None, **options):
        return str(tmp_path / "hub" / repository / (revision or "main"))

    def download(repository, file, revision=None):
        return str(Path(snapshot(repository, revision), file).resolve(strict=True))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return tmp_path / "hub"


def test_a_checkpoint_on_the_hub_at_a_revision(learnt, hub):
    (hub / "me/mine/v2").mkdir(parents=True)
    save_file(torch.load(learnt / "run/best.pth")["state_dict"], hub / "me/mine/v2/model.safetensors")
    arguments = "--images", learnt / "data/val.json", "--out", learnt / "found.json"
    mmssl("predict", learnt / "config.py", "hf://me/mine@v2", *arguments)
    assert mean_ap(learnt / "data", learnt / "found.json") > 0.5
    with pytest.raises(SystemExit, match=r"Cannot download model\.safetensors of hf://me/mine:"):
        mmssl("predict", learnt / "config.py", "hf://me/mine", *arguments)


def write_yolos(folder):
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    torch.manual_seed(0)
    sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, image_size=[64, 96])
    names = dict(enumerate(["person", "crimson", "Blue"]))
    config = YolosConfig(**sizes, num_detection_tokens=12, initializer_range=0.4, id2label=names)
    model = YolosForObjectDetection(config)
    torch.nn.init.normal_(model.vit.embeddings.detection_tokens, std=2)
    model.save_pretrained(folder)
    YolosImageProcessor(size=dict(shortest_edge=64, longest_edge=96)).save_pretrained(folder)


def write_owl(folder):
    from transformers import (
        CLIPTokenizer,
        OwlViTConfig,
        OwlViTForObjectDetection,
        OwlViTImageProcessor,
        OwlViTProcessor,
    )

    folder.mkdir(parents=True)
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["!", *letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    torch.manual_seed(0)
    sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    text, vision = dict(sizes, vocab_size=len(words)), dict(sizes, image_size=64, patch_size=16)
    model = OwlViTForObjectDetection(OwlViTConfig(text_config=text, vision_config=vision, projection_dim=16))
    for weight in [*model.box_head.parameters(), *model.class_head.parameters()]:
        torch.nn.init.normal_(weight, std=0.1)
    model.save_pretrained(folder)
    tokenizer = CLIPTokenizer.from_pretrained(folder, pad_token="!", model_max_length=16)
    OwlViTProcessor(OwlViTImageProcessor(size=dict(height=64, width=64)), tokenizer).save_pretrained(folder)


@pytest.mark.parametrize("zero_shot", [False, True])
def test_a_transformers_detector_gives_its_own_pipelines_boxes(zero_shot, shapes, tmp_path, hub):
    from transformers import pipeline

    folder, image = hub / "me/model/main", shapes / "val/val_01.jpg"
    (write_owl if zero_shot else write_yolos)(folder)
    arguments = "--images", image, "--out", tmp_path / "found.json", "--class-map", "crimson=red"
    mmssl("predict", write_learner(tmp_path, shapes), "hf://me/model", *arguments)
    ours = {
        (CLASSES[box["category_id"] - 1], round(box["score"], 3)): box["bbox"] for box in read(tmp_path, "found.json")
    }

    prompts = dict(candidate_labels=["crimson", "green", "blue"]) if zero_shot else {}
    theirs = pipeline("zero-shot-" * zero_shot + "object-detection", str(folder))(
        Image.open(image), threshold=0.05, **prompts
    )
    names, expected = dict(crimson="red", Blue="blue", blue="blue", green="green"), {}
    for box in theirs:  # best first; the zero-shot pipeline scores each box for each prompt
        x0, y0, x1, y1 = (min(max(value, 0), side) for value, side in zip(box["box"].values(), (96, 64) * 2))
        if box["label"] in names and min(x1 - x0, y1 - y0) > 1:
            expected.setdefault((x0, y0, x1 - x0, y1 - y0), (names[box["label"]], round(box["score"], 3)))
    assert len(expected) >= 3
    for box, key in expected.items():
        assert ours[key] == pytest.approx(box, abs=1.5)


def test_a_transformers_detector_votes_in_a_run(learnt):
    write_yolos(learnt / "yolos")
    teachers = [learnt / "run/teacher_1/weights.pth", dict(checkpoint=str(learnt / "yolos"), weight=0.2)]
    config = write_learner(learnt, learnt / "data", round_steps=2, rpg=dict(sizes=1.0))
    cfg = load_config(config, {"train_cfg.teachers": teachers}, work_dir=learnt / "next")
    stages = api.train(cfg).stages
    assert [stage.given for stage in stages] == ["weights.pth", "yolos", None] and stages[2].labels.views == 2
    alone = api.label(config, teachers[:1], learnt / "data/pool", learnt / "alone.json")
    changed = {name: own.histogram != alone.classes[name].histogram for name, own in stages[2].labels.classes.items()}
    assert changed == dict(red=False, green=False, blue=True)
