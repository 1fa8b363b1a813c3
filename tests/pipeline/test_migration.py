"""Run folders that the commits of earlier formats wrote; see `old_runs/write.py`."""

import shutil
import subprocess

import pytest
from miniature import ROOT, mmssl, read, stamps

FIRST_STAGE = "train_cfg.stages=teacher_1"


def unpack(name, folder, monkeypatch):
    subprocess.run(["tar", "-xJf", ROOT / f"tests/old_runs/{name}.tar.xz", "-C", folder], check=True)
    monkeypatch.chdir(folder)
    return folder / "run"


def without(entries, *keys):
    return {key: value for key, value in entries.items() if key not in keys}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_old_run_opens_whole_and_goes_on_with_its_own_defaults(version, tmp_path, monkeypatch):
    run = unpack(f"format_{version}", tmp_path, monkeypatch)
    old = read(run, "summary.json")
    files = [file for stage in old["planned"] for file in (run / stage).rglob("*.*") if file.parent.name != "inputs"]
    stored = {file: file.read_bytes() for file in files if file.is_file()}
    assert old["format_version"] == version

    everything = stamps(run, "*")
    mmssl("fit", "--from", run, "--unlabeled", "data/pool", "--work-dir", "next", "--cfg-options", FIRST_STAGE)
    later = read("next/summary.json")
    assert later["cycles"][0]["holdout"] == old["best"]["scores"] and stamps(run, "*") == everything
    assert later["stages"][0]["scores"]["AP"] == pytest.approx(old["best"]["scores"]["AP"], abs=1e-3)
    assert later["data"]["labeled"] == 16 and not later["stages"][0]["trained_on_scored_images"]

    mmssl("report", run)
    assert f"{100 * old['final']['scores']['mAP']:.1f} mAP on the test set" in (run / "report.html").read_text()
    for option, name in (("rpg.filter.min_precision=0.9", "rpg"), ("labeled_share=0.5", "labeled_share")):
        with pytest.raises(SystemExit, match=f"round_1 was made .* Changed: {name}"):
            mmssl("train", "config.py", "--cfg-options", f"train_cfg.{option}")

    mmssl("train", "config.py")
    new = read(run, "summary.json")
    assert new["format_version"] == 4 and new["final"]["scores"]["AP"] == pytest.approx(
        old["final"]["scores"]["AP"], abs=1e-3
    )
    for ours, theirs in zip(new["stages"], old["stages"], strict=True):
        assert without(theirs, "labels").items() <= ours.items()
        assert (theirs["labels"] or {}).items() <= (ours["labels"] or {}).items()

    mmssl("train", "config.py", "--cfg-options", "train_cfg.num_rounds=3", "train_cfg.stages=round_3")
    assert read(run, "round_3/stage.json")["labels"]["views"] == (3 if version == 1 else 5)
    assert f"oversample_rare={version > 1}" in next(run.glob("round_3/*.py")).read_text()
    assert all(file.read_bytes() == content for file, content in stored.items())

    # From now on, what the old format did not record is watched too.
    image = tmp_path / "data/labeled/labeled_01.jpg"
    image.write_bytes(image.read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2"))
    with pytest.raises(SystemExit, match="Changed: the images' content"):
        mmssl("train", "config.py")


def test_what_a_compiled_mmcv_got_wrong_is_not_reused(tmp_path, monkeypatch):
    run = unpack("format_3_compiled", tmp_path, monkeypatch)
    weights = shutil.copy(run / "teacher_1/weights.pth", tmp_path / "teacher.pth")
    assert read(run, "teacher_1/stage.json")["scores"]["mAP"] < 0.05
    with pytest.raises(SystemExit, match=r"round_1 .* got wrong"):
        mmssl("train", "config.py")
    assert read(run, "teacher_1/stage.json")["scores"]["mAP"] > 0.5

    mmssl("train", "config.py", "--cfg-options", "train_cfg.overwrite=True")
    assert read(run, "summary.json")["stages"][1]["labels"]["images"] > 20
    assert (run / "teacher_1/weights.pth").read_bytes() == weights.read_bytes()
