"""The paper's configs on a generated SODA10M miniature, with several ranks on the CPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from miniature import ON_CPU, ROOT, free_port, mmssl, read, tool, write_config, write_soda

from mmssl.compat.config_tree import dicts_in
from mmssl.mmconfig.loading import load_config
from mmssl.plan import RunOptions

CONFIGS = ROOT / "configs" / "sslad"


def narrowed(root):
    return [
        "--cfg-options",
        *f"data_root={root} input_size=256 batch_size=2 epochs=1 num_workers=0".split(),
        *["widen_factor=0.0625", "deepen_factor=0.05", "model.test_cfg.nms_pre=30", "train_cfg.first_rpg=None"],
        "train_cfg.rpg.filter.box_thresholds=0.0001",
    ]


def on_two_nodes(*arguments):
    port = free_port()
    with ThreadPoolExecutor() as threads:
        return list(
            threads.map(lambda n: tool(*arguments, check=False, NNODES="2", NODE_RANK=n, PORT=port, **ON_CPU), "01")
        )


@pytest.mark.thorough
def test_ranks_train_label_and_submit_like_one(tmp_path):
    root, run, config = (
        write_soda(tmp_path / "SSLAD-2D", unlabeled=10),
        tmp_path / "run",
        CONFIGS / "p7_self_training.py",
    )
    options = [*narrowed(root), "train_cfg.num_teachers=1", "train_cfg.num_rounds=1"]
    # The pool has two shards, so that the third rank has no image to label.
    tool("dist_train.sh", config, 3, "--work-dir", run, *options, PORT=free_port(), **ON_CPU)
    summary = read(run, "summary.json")
    assert summary["finished"] and summary["final"]["used_for_selection"]
    assert summary["data"]["labeled"] + summary["data"]["holdout"] == 20
    assert summary["stages"][1]["labels"]["passes"] == 10 * 5

    alone = tmp_path / "alone"
    shutil.copytree(run / "teacher_1", alone / "teacher_1")
    tool("train.py", config, "--work-dir", alone, *options, **ON_CPU)
    assert read(alone, "round_1/pseudo_labels.json") == read(run, "round_1/pseudo_labels.json")

    other = tmp_path / "yolor"
    mmssl("train", CONFIGS / "yolor_p6_fold1.py", "--work-dir", other, *narrowed(root), "train_cfg.holdout=fold")
    assert read(other, "summary.json")["stages"][0]["scored_on"] == "fold 1"
    images = "--images", root / "labeled/annotations/instance_test.json", "--image-dir", root / "labeled/test"
    mmssl(
        "predict",
        config,
        run / "best.pth",
        other / "best.pth",
        *images,
        "--out",
        tmp_path / "submission.json",
        *options,
        "model.test_cfg.score_thr=0.0001",
    )
    submission = read(tmp_path, "submission.json")
    assert {entry["image_id"] for entry in submission} == set(range(1, 11))
    assert all(set(entry) == {"image_id", "category_id", "bbox", "score"} for entry in submission)


@pytest.mark.thorough
def test_one_ranks_failure_ends_both_nodes_with_its_error(scenes, tmp_path):
    (tmp_path / "faulty.py").write_text(
        "from mmengine.dist import get_rank\nfrom mmengine.hooks import Hook\nfrom mmengine.registry import HOOKS\n"
        "@HOOKS.register_module()\nclass Faulty(Hook):\n    def after_train_iter(self, runner, **_):\n"
        "        if get_rank() == 1:\n            raise ValueError('the second rank broke')\n"
    )
    extra = (
        f"__import__('sys').path.append({str(tmp_path)!r})\n__import__('faulty')\ncustom_hooks = [dict(type='Faulty')]"
    )
    for node in on_two_nodes("dist_train.sh", write_config(tmp_path, scenes, extra), 1):
        assert node.returncode != 0 and "the second rank broke" in node.stderr, node.stderr[:4000]


def test_slurm_script_hands_its_arguments_to_srun(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    path = f"{tmp_path}:/usr/bin:/bin"
    words = tool("slurm_train.sh", "gpu", "my job", "a.py", "out", "--resume", PATH=path, GPUS="4").stdout.splitlines()
    assert {"--job-name=my job", "--ntasks=4", "--gres=gpu:4"} <= set(words)
    assert words[-6:] == ["train", "a.py", "--work-dir=out", "--resume", "--launcher", "slurm"]


@pytest.mark.parametrize("file", sorted(CONFIGS.glob("*.py")), ids=lambda file: file.stem)
def test_each_setting_takes_effect_everywhere(file):
    cfg = load_config(file, dict(input_size=768, epochs=30, classes=["Car", "Van"], data_root="elsewhere"))
    options = RunOptions.of(cfg.train_cfg)
    assert options.stages == ([f"teacher_{file.stem[-1]}"] if "fold" in file.stem else None)
    used = list(dicts_in([cfg[key] for key in cfg if key.endswith(("_dataloader", "_hooks", "_cfg", "model"))]))

    def values(key):
        return {str(part[key]) for part in used if key in part}

    assert values("img_scale") == values("scale") == {"(768, 768)"}
    assert options.rpg["sizes"] == (768, 832, 896, 960, 1024)
    assert (values("max_epochs"), values("switch_epoch"), options.round_epochs) == ({"30"}, {"20"}, 20)
    assert (values("num_classes"), values("classes")) == ({"2"}, {"('Car', 'Van')"})
    assert cfg.val_evaluator.ious == {"Car": 0.7} and options.rpg["filter"]["box_thresholds"] == {"Car": 0.2}
    assert (values("data_root"), options.unlabeled) == ({"elsewhere/"}, "elsewhere/unlabel/")


def test_values_given_beside_a_setting_are_not_scaled_by_it(tmp_path):
    (tmp_path / "child.py").write_text(
        "_base_ = 'mmssl::sslad/p7_self_training.py'\nepochs = 30\ntrain_cfg = dict(round_epochs=7)\n"
    )
    cfg = load_config(tmp_path / "child.py", {"input_size": 512, "train_cfg.rpg.sizes": [1, 2]})
    assert (cfg.train_cfg.max_epochs, cfg.train_cfg.round_epochs, cfg.train_cfg.rpg.sizes) == (30, 7, [1, 2])
