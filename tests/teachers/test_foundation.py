"""The head on a frozen transformer, and the weights that teachers of other kinds get."""

from collections import Counter
from unittest.mock import patch

import pytest
import timm
import torch
from miniature import mmssl, read
from safetensors.torch import save_file
from shapes import write_learner

from mmssl import api
from mmssl.labeling.holdout import Survey
from mmssl.models.foundation import FrozenTransformer
from mmssl.models.patch_head import PatchHead

TINY = dict(embed_dim=24, depth=3, num_heads=2, img_size=56)


def write_teacher(folder, **shape):
    """The shipped config over a random transformer of three narrow blocks, and that transformer's weights."""
    torch.manual_seed(0)
    weights = timm.create_model("vit_small_patch14_dinov2", **TINY | shape).state_dict()
    save_file(weights, folder / "tiny.safetensors")
    (folder / "teacher.py").write_text(
        "_base_ = 'mmssl::teachers/dinov2.py'\nsteps = 120\n"
        f"model = dict(backbone=dict({TINY}, init_cfg=dict(checkpoint={str(folder / 'tiny.safetensors')!r})),\n"
        "    head=dict(channels=16), crop_size=8, test_cfg=dict(nms_pre=50))\n"
        "optim_wrapper, train_dataloader = dict(optimizer=dict(lr=0.02)), dict(batch_size=4)\n"
    )
    return weights


def test_the_head_learns_from_features_that_are_computed_once(shapes, tmp_path, monkeypatch, passes):
    weights, forward, seen = write_teacher(tmp_path), FrozenTransformer.forward, []
    monkeypatch.setattr(FrozenTransformer, "forward", lambda *call: seen.append(len(call[1])) or forward(*call))
    mmssl("train", write_learner(tmp_path, shapes, teachers=[str(tmp_path / "teacher.py")], round_steps=2))
    teacher, _, student = read(tmp_path, "run/summary.json")["stages"]
    assert teacher["scores"]["mAP"] > 0.5 and student["labels"]["views"] == 1
    assert sum(seen) <= 2 * 16 + 2 * 16 + 24 + 25  # training, hold-out, pool and trials; 480 samples were drawn
    kept = torch.load(tmp_path / "run/teacher_1/weights.pth")["state_dict"]
    assert all(torch.equal(kept[f"backbone.model.{name}"], own) for name, own in weights.items())


def test_it_votes_in_the_second_round_without_another_pass_over_the_pool(learnt, passes):
    write_teacher(learnt)
    loop = dict(foundation=str(learnt / "teacher.py"), teachers=[str(learnt / "run/best.pth")], num_rounds=2)
    config = write_learner(learnt, learnt / "data", round_steps=2, rpg=dict(sizes=1.0), **loop)
    with patch.object(Survey, "best_weights", lambda *_: [1.0, 0.5]):
        mmssl("train", config, "--work-dir", learnt / "again")
    assert [stage["labels"]["views"] for stage in read(learnt, "again/summary.json")["stages"][2:]] == [2, 2]
    pool = Counter(who for who, image in passes if image.startswith("pool"))
    assert pool["teacher_2"] == pool["round_1"] == 24

    trained = dict(config=str(learnt / "teacher.py"), checkpoint=str(learnt / "again/teacher_2/weights.pth"))
    api.label(config, [trained], learnt / "data/pool", learnt / "labels.json")
    assert len(read(learnt, "labels.json")["annotations"]) > 10


def test_weights_that_are_missing_or_of_another_model_stop_the_check(shapes, tmp_path):
    write_teacher(tmp_path, depth=2)
    config = write_learner(tmp_path, shapes, teachers=[str(tmp_path / "teacher.py")])
    with pytest.raises(SystemExit, match="does not hold the weights of timm's vit_small"):
        mmssl("check", config)
    (tmp_path / "tiny.safetensors").unlink()
    with pytest.raises(SystemExit, match=r"There is no checkpoint.*train_cfg.foundation=False"):
        mmssl("check", config)


@pytest.mark.parametrize("fault", ["blind", "wrong classes"])
def test_a_teacher_that_adds_nothing_is_not_run_on_the_pool(learnt, passes, fault):
    good, bad = learnt / "run/round_1/weights.pth", learnt / "bad/weights.pth"
    bad.parent.mkdir()
    spoilt = torch.load(good)
    if fault == "blind":
        for name, weights in spoilt["state_dict"].items():
            weights -= 30 * ("convs_pred" in name and name.endswith("bias"))
    else:
        spoilt["meta"] = dict(dataset_meta=dict(classes=("green", "blue", "red")))
    torch.save(spoilt, bad)

    def label(name, *teachers):
        passes.clear()
        api.label(learnt / "config.py", teachers, learnt / "data/pool", learnt / name)
        return read(learnt, name)["annotations"], Counter(who for who, image in passes if image.startswith("pool"))

    guest = dict(config=str(learnt / "detector.py"), checkpoint=str(bad))
    alone, fitted, forced = (
        label("a.json", good),
        label("b.json", good, guest),
        label("c.json", good, guest | dict(weight=1)),
    )
    assert alone == fitted and len(alone[0]) > 20
    assert forced[1]["bad"] == 3 * 24 and forced[0] != alone[0]
    # The only teacher that knows a class stays, however poor it is.
    torch.save(
        dict(torch.load(good), meta=dict(dataset_meta=dict(classes=("red", "green", "cyan")))), learnt / "two.pth"
    )
    assert label("d.json", learnt / "two.pth", guest)[1]["bad"] == 3 * 24


def test_the_default_teacher_takes_a_local_file_and_names_the_ways_out(shapes, tmp_path):
    with pytest.raises(SystemExit, match=r"no checkpoint at gone.pth.*huggingface.co/timm.*foundation=False"):
        mmssl("check", write_learner(tmp_path, shapes, foundation="gone.pth"))


def test_an_ignored_box_gives_no_gradient_and_a_tiny_one_gets_a_cell():
    head = PatchHead(4, 14, num_classes=2, channels=8, dropout=0).eval()
    maps = []
    head.out.register_forward_hook(lambda module, inputs, output: maps.append(output) or output.retain_grad())
    tiny, ignored = torch.tensor([[[4.0, 4, 10, 10]]]), torch.tensor([[[28.0, 28, 56, 56]]])
    sum(head.loss(torch.randn(1, 4, 4, 4), tiny, torch.tensor([[1]]), ignored).values()).backward()
    gradient = maps[0].grad[0].float()
    assert gradient[1, :2, :2].min() < 0 and gradient[2:, :2, :2].any()
    assert not gradient[:, 4:, 4:].any() and (gradient[0, :4] > 0).all()
