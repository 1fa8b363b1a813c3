import argparse
import json
import subprocess
import sys
from pathlib import Path

import pytest

from mmssl.cli import fuse
from mmssl.errors import MmsslError

FIRST = {"image_id": "1", "category_id": 7, "bbox": [10, 10, 40, 20], "score": 0.9}
SECOND = {"image_id": 1, "category_id": "7", "bbox": [14, 10, 40, 20], "score": 0.3}
ALONE = {"image_id": "img_b", "category_id": 0, "bbox": [0, 0, 8, 8], "score": 0.5}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.json").write_text(json.dumps([FIRST]))
    Path("b.json").write_text(json.dumps([ALONE, SECOND]))


def run(*options):
    parser = argparse.ArgumentParser()
    fuse.add_arguments(parser)
    fuse.run(parser.parse_args(["a.json", "b.json", "--out", "out.json", *options]))
    return json.loads(Path("out.json").read_text())


@pytest.mark.parametrize("options", [[], ["--weights", "0.2", "0.2"], ["--method", "wbf"]])
def test_fuses_under_the_users_ids(options):
    fused = FIRST | {"bbox": pytest.approx([11, 10, 40, 20]), "score": pytest.approx(0.6)}
    assert run(*options) == [fused, ALONE | {"score": 0.25}]


def test_options_take_effect():
    assert [record["score"] for record in run("--weights", "3", "1")] == pytest.approx([0.75, 0.125])
    assert run("--method", "nms") == [FIRST, ALONE]
    assert len(run("--iou-thr", "0.9")) == 3
    assert run("--skip-box-thr", "0.6") == [FIRST | {"score": 0.45}]


def test_an_input_is_never_overwritten():
    Path("link.json").symlink_to("a.json")
    for out in ("./a.json", "link.json"):
        with pytest.raises(MmsslError, match="one of the inputs"):
            run("--out", out)
    assert json.loads(Path("a.json").read_text()) == [FIRST]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, ["--weights", "1"], "1 weights for 2 sources"),
        ({"score": 90}, [], "a.json has scores from 90 to 90"),
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, [], "a.json are normalised"),
    ],
)
def test_mistakes(change, options, message):
    Path("a.json").write_text(json.dumps([FIRST | change]))
    with pytest.raises(MmsslError, match=message):
        run(*options)
    assert not Path("out.json").exists()


def test_files_without_a_common_image_get_a_warning(capsys):
    Path("b.json").write_text(json.dumps([ALONE]))
    run()
    assert "no image_id in common" in capsys.readouterr().err


def test_the_process_loads_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "mmssl", "fuse", "a.json", "b.json", "--out", "out.json"]
    imports = subprocess.run(command, check=True, capture_output=True, text=True).stderr.split()
    assert "numba" in imports
    assert not {"torch", "mmengine", "cv2"} & set(imports)
