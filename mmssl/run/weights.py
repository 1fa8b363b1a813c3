"""A stage's result: plain weights, which any MMDetection tool loads."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from mmengine.config import ConfigDict

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.checkpoints.writing import write_checkpoint
from mmssl.io.digest import file_digest
from mmssl.models.loading import plain_weights
from mmssl.run.folder import WEIGHTS_FILE


def export_weights(sources: Sequence[Path], folder: Path, model: dict, classes: tuple[str, ...]) -> str:
    """Make the checkpoints' mean the weights of the stage in `folder`, and return their digest."""
    weights, *others = (plain_weights(read_checkpoint(source)) for source in sources)
    for name, tensor in weights.items():
        if others and tensor.is_floating_point():
            weights[name] = sum((other[name] for other in others), tensor) / len(sources)
    for stale in folder.glob("results_*.json"):
        stale.unlink()
    meta = dict(dataset_meta=dict(classes=classes), model=json.dumps(ConfigDict(model).to_dict(), default=str))
    state = {name: tensor.contiguous() for name, tensor in weights.items()}
    write_checkpoint(folder / WEIGHTS_FILE, dict(meta=meta, state_dict=state))
    return file_digest(folder / WEIGHTS_FILE)
