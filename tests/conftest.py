import inspect
import shutil
from pathlib import Path

import pytest
import yapf  # noqa: F401  (its first import caches a grammar, which two workers would read half written)
from miniature import mmssl
from shapes import SPLITS, write_learner, write_shapes

from mmssl.demo.dataset import write_dataset


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A few generated images in the demo's layout. Tests must not change them."""
    root = tmp_path_factory.mktemp("scenes")
    write_dataset(root, {"labeled": 12, "val": 6, "test": 6, "pool": 20})
    return root


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The data of `shapes.py`. Tests must not change it."""
    return write_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def _learnt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt")
    mmssl("train", write_learner(folder, write_shapes(folder / "data")))
    return folder


@pytest.fixture
def learnt(_learnt, tmp_path):
    """A copy of a finished `run/` of one teacher and one round, with its `data/` and `config.py`."""
    shutil.copytree(_learnt, tmp_path, dirs_exist_ok=True)
    write_learner(tmp_path, tmp_path / "data")
    return tmp_path


@pytest.fixture(scope="session")
def _converged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converged")
    longer = "param_scheduler[0].update(end=400, eta_min_ratio=0.01); train_dataloader.update(batch_size=16)"
    data = write_shapes(folder / "data", SPLITS | dict(labeled=256))
    mmssl("train", write_learner(folder, data, longer, max_iters=400, val_interval=400, num_rounds=0))
    return folder


@pytest.fixture
def converged(_converged, tmp_path):
    """A copy of a `run/` with its `data/`. Unlike those of `learnt`, its boxes hardly depend on the processor."""
    shutil.copytree(_converged, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def passes(monkeypatch):
    """Gathers a pair of the teacher's stage and the image's name for each view that a labelling predicts."""
    from mmssl.teachers.mmdet import MMDetTeacher

    seen, predict = [], MMDetTeacher.predict

    def watched(self, frames, views):
        if not any(entry.function == "_rehearse" for entry in inspect.stack(0)):
            seen.extend((self.checkpoint.parent.name, Path(frame.path).name) for frame in frames for _ in views)
        return predict(self, frames, views)

    monkeypatch.setattr(MMDetTeacher, "predict", watched)
    return seen
