import argparse
import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from mmssl.cli import eval as command
from mmssl.cli.main import main
from mmssl.errors import MmsslError

CAR = {"image_id": "img_a", "category_id": 7, "bbox": [0, 0, 100, 10]}
BUS = {"image_id": 2, "category_id": 0, "bbox": [5, 5, 20, 20]}
TRUTH = {
    "images": [{"id": "img_a", "file_name": "absent.jpg"}, {"id": "2", "width": 100.0, "height": 50.0}],
    "categories": [{"id": 7, "name": "Car"}, {"id": 0, "name": "Bus"}, {"id": 3, "name": "Tram"}],
    "annotations": [CAR | {"id": 0}, BUS | {"id": 0}, BUS | {"bbox": [0, 0, 0, 0]}, CAR | {"image_id": 2, "ignore": 1}],
}
SHORT_CAR = CAR | {"bbox": [0, 0, 62, 10]}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("truth.json").write_text(json.dumps(TRUTH))

    def run(results, *options, truth="truth.json"):
        Path("results.json").write_text(json.dumps([record | {"score": 0.5} for record in results]))
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        command.run(parser.parse_args([truth, "results.json", *options]))
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(("results", "value"), [([], 0), ([CAR, BUS], 1)])
def test_json_with_notes_beside_it(run, results, value):
    out, notes = run(results, "--json")
    figures = {"mAP": value, "AP": value, "AP50": value}
    assert json.loads(out) == figures | {"classes": {name: {"iou": 0.5} | figures for name in ("Bus", "Car")}}
    assert "without area in their image dropped: 1" in notes
    assert "lack of a true box: Tram" in notes


@pytest.mark.parametrize(
    ("options", "expected"),
    [(["car=0.7"], 0.5), (["0.7"], 0.5), (["0.7", "CAR=0.6"], 1), (["car=0.7", "--iou", "bus=0.9"], 0.5)],
)
def test_ious(run, options, expected):
    assert json.loads(run([SHORT_CAR, BUS], "--json", "--iou", *options).out)["mAP"] == expected


def test_table(run):
    assert run([SHORT_CAR, BUS], "--iou", "car=0.7").out.splitlines() == [
        "class   IoU     mAP      AP    AP50",
        "Bus    0.50  100.00  100.00  100.00",
        "Car    0.70    0.00   30.00  100.00",
        "mean          50.00   65.00  100.00",
    ]


def test_yolo_truth(run):
    Path("val").mkdir()
    Image.new("RGB", (100, 50)).save("val/a.jpg")
    Path("val/a.txt").write_text("0 0.15 0.3 0.2 0.4")
    Path("data.yaml").write_text("val: val\nnames: [bus]")
    assert json.loads(run([BUS | {"image_id": 1}], "--json", truth="data.yaml").out)["AP"] == 1


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([CAR], ["--iou", "van=0.5"], "names 'van', but the classes are 'Bus', 'Tram', 'Car'"),
        ([CAR], ["--iou", "car=70"], "at most 1"),
        ([CAR], ["--iou", "car"], "expected CLASS=IOU"),
        ([CAR], ["--iou", "car=0.5,bus=0.7"], "names 'car=0.5,bus'"),
        ([CAR], ["--iou", "car=0.5", "car=0.7"], "contradicts"),
        ([CAR | {"image_id": 9}], [], "image_id 9 is not among"),
        ([CAR | {"bbox": [0, 0, 1, 0.2]}], [], "normalised"),
    ],
)
def test_mistakes(run, results, options, message):
    with pytest.raises(MmsslError, match=message):
        run(results, *options)


def test_the_process_loads_nothing_slow(run):
    run([CAR])
    process = [sys.executable, "-X", "importtime", "-m", "mmssl", "eval", "truth.json", "results.json"]
    imports = subprocess.run(process, check=True, capture_output=True, text=True).stderr.split()
    assert "numpy" in imports
    assert not {"torch", "mmengine", "numba", "scipy"} & set(imports)


@pytest.mark.parametrize(
    ("stems", "named"),
    [(["1", "10", "2"], True), (["b", "c", "a"], False), (["7", "8", "9"], False), (["1", "10", "2"], False)],
)
def test_results_find_a_yolo_sets_images_by_name_or_stem(tmp_path, capsys, stems, named):
    records = []
    for number, stem in enumerate(stems):
        Image.new("RGB", (100, 100)).save(tmp_path / f"{stem}.jpg")
        (tmp_path / f"{stem}.txt").write_text(f"0 {0.1 + 0.3 * number} 0.1 0.2 0.2")
        record = dict(
            image_id=int(stem) if stem.isdigit() else stem, category_id=0, bbox=[30 * number, 0, 20, 20], score=1
        )
        records.append(record | ({"file_name": f"{stem}.jpg"} if named else {}))
    (tmp_path / "set.yaml").write_text("val: .\nnames: [a]")
    (tmp_path / "found.json").write_text(json.dumps(records))
    main(["eval", str(tmp_path / "set.yaml"), str(tmp_path / "found.json"), "--json"])
    assert json.loads(capsys.readouterr().out)["mAP"] == 1
