"""Very small runs of the whole method."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from mmssl.demo.dataset import write_scenes
from mmssl.io.annotations import write_coco

ROOT = Path(__file__).parents[1]
IMPORT_PATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
ENV = {**os.environ, "PYTHON": sys.executable, "OMP_NUM_THREADS": "1", "PYTHONPATH": IMPORT_PATH}
ON_CPU = dict(CUDA_VISIBLE_DEVICES="")  # for several ranks, which cannot share a GPU
# Barely trained models are never right, so that derived thresholds would rightly give no labels.
ANY_BOX = dict(box_thresholds=0.00002, uncertain_thresholds=0.00001)


def write_config(folder, scenes, extra="", **loop):
    """The demo with a few steps, two teachers and two rounds."""
    loop = {
        "num_folds": 2,
        "num_teachers": 2,
        "num_rounds": 2,
        "round_steps": 4,
        "baseline": False,
        "pool_truth": None,
        "rpg": dict(filter=ANY_BOX),
        **loop,
    }
    file = Path(folder, "config.py")
    file.write_text(
        f"_base_ = {str(ROOT / 'configs/demo/self_training.py')!r}\n"
        f"data_root = {str(scenes)!r}\nwork_dir = {str(Path(folder, 'run'))!r}\n"
        f"steps = 4\nbatch_size = 2\ninput_size = 128\nmodel = dict(test_cfg=dict(nms_pre=30, max_per_img=10))\n"
        f"train_cfg = {loop!r}\n{extra}\n"
    )
    return file


def mmssl(*arguments):
    """Run a command in this process."""
    from mmssl.cli.main import main

    main([str(argument) for argument in arguments])


def tool(name, *arguments, check=True, **env):
    """Run a script of tools/ in a process of its own."""
    command = [sys.executable if name.endswith(".py") else "bash", ROOT / "tools" / name, *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env={**ENV, **env}, timeout=400)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def read(*parts):
    return json.loads(Path(*parts).read_bytes())


def edit(file, change):
    content = read(file)
    change(content)
    Path(file).write_text(json.dumps(content))


def stamps(folder, *patterns):
    """When each checkpoint, or each file of these patterns, was written."""
    return {file: file.stat().st_mtime_ns for pattern in patterns or ["*.pth"] for file in folder.rglob(pattern)}


def names(*parts):
    """Those of a COCO file's images."""
    return {image["file_name"].rpartition("/")[2] for image in read(*parts)["images"]}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def write_soda(root, labeled=10, unlabeled=16, size_wh=(192, 108)):
    """SODA10M's layout and habits: ids that repeat between files, float sizes, and a test file without boxes."""
    for seed, split in enumerate(("train", "val", "test")):
        file = root / "labeled" / "annotations" / f"instance_{split}.json"
        write_coco(file, write_scenes(root / "labeled" / split, labeled, seed, size_wh))
        content = read(file)
        del content["info"]
        for image in content["images"]:
            image.update(width=float(image["width"]), height=float(image["height"]), city="Generated")
        file.write_text(json.dumps({**content, "annotations": []} if split == "test" else content))
    pool = write_scenes(root / "unlabel" / "image_0", unlabeled, 3, size_wh)
    records = [dict(id=i.id, file_name=f"SSLAD-2D/unlabel/image_0/{i.file_name}") for i in pool.images]
    (root / "unlabel" / "annotations").mkdir(exist_ok=True)
    (root / "unlabel" / "annotations" / "instance_unlabel_0.json").write_text(json.dumps(records))
    return root
