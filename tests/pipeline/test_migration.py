"""Run folders of earlier formats."""

import json
import shutil

import pytest
from miniature import mmssl, read, write_config

ADDED_BY_FORMAT_2 = ("first_format", "oversample_rare", "average_rounds", "averaged", "focus")


def as_format(version, run):
    def without_additions(entries):
        return {key: value for key, value in entries.items() if version > 1 or key not in ADDED_BY_FORMAT_2}

    for file in [*run.rglob("stage.json"), run / "summary.json", run / "run.json"]:
        content = json.loads(file.read_text(), object_hook=without_additions)
        file.write_text(json.dumps(content | {k: version for k in ("format_version", "first_format") if k in content}))


def test_a_run_of_format_1_opens_and_goes_on_with_its_own_method(scenes, tmp_path):
    config, run = write_config(tmp_path, scenes, num_teachers=1, baseline=True), tmp_path / "run"
    run.mkdir()
    (run / "run.json").write_text('{"format_version": 1, "load_from": null}')
    mmssl("train", config, "--cfg-options", "train_cfg.stages=[teacher_1,round_1,baseline/round_1]")
    as_format(1, run)
    stored = {
        file: file.read_bytes() for stage in ("round_1", "baseline/round_1") for file in (run / stage).glob("*.*")
    }

    (run / "report.html").unlink()
    mmssl("report", run)
    assert "round_1" in (run / "report.html").read_text()
    with pytest.raises(SystemExit, match="Changed: oversample_rare"):
        mmssl("train", config, "--cfg-options", "train_cfg.oversample_rare=True")

    mmssl("train", config)
    summary = read(run, "summary.json")
    assert summary["finished"] and summary["format_version"] == 3
    assert all(file.read_bytes() == content for file, content in stored.items())
    assert [(s["labels"]["views"], s["labels"]["focus"]) for s in summary["stages"] if s["labels"]] == [(3, None)] * 2
    assert not any(stage["averaged"] for stage in summary["stages"])
    assert "oversample_rare=False" in next(run.glob("baseline/round_2/*.py")).read_text()


def test_a_run_of_format_2_keeps_the_last_fusion_as_a_source_and_a_new_run_does_not(scenes, tmp_path):
    config = write_config(tmp_path, scenes, num_teachers=1)
    mmssl("train", config, "--cfg-options", "train_cfg.stages=[teacher_1,round_1]")
    new, old, asked = tmp_path / "run", tmp_path / "old", tmp_path / "asked"
    as_format(2, shutil.copytree(new, old))
    shutil.copytree(new, asked)
    stored = {file: file.read_bytes() for file in (old / "round_1").glob("*.*")}

    mmssl("report", old)
    for run in new, old:
        mmssl("train", config, "--work-dir", run)
    options = "train_cfg.rpg.earlier_weight=1.0", "train_cfg.overwrite=True"
    mmssl("train", config, "--work-dir", asked, "--cfg-options", *options)
    mmssl(
        "label", config, new / "round_1/weights.pth", "--unlabeled", scenes / "pool", "--out", tmp_path / "alone.json"
    )

    labels = {run: read(run, "round_2/pseudo_labels.json") for run in (new, old, asked)}
    assert labels[old] == labels[asked] != labels[new] == read(tmp_path, "alone.json")
    assert all(file.read_bytes() == content for file, content in stored.items())
    assert read(old, "summary.json")["finished"]
