"""Scoring a checkpoint on a config's test set, with a stock Runner."""

from __future__ import annotations

import os
import pickle
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmengine.config import Config

from mmssl.checkpoints.fetching import checkpoint_file
from mmssl.checkpoints.reading import read_checkpoint
from mmssl.compat.runner import fresh_runner
from mmssl.errors import MmsslError
from mmssl.io.classes import name_key
from mmssl.io.files import listing
from mmssl.io.ownership import claim_output, sealed_write
from mmssl.mmconfig.datasets import named_classes, read_split, use_our_readers
from mmssl.mmconfig.loading import input_files
from mmssl.mmconfig.model import beyond_boxes, lift_caps, skip_pretrained
from mmssl.models.loading import load_detector, stored_classes
from mmssl.teachers.opening import config_for


class _SealedDump(DumpDetResults):
    def compute_metrics(self, results: list) -> dict:
        with sealed_write(self.out_file_path) as file:
            pickle.dump(results, file, protocol=2)
        return {}


def test(
    cfg: Config, checkpoint: str, out: str | None, json_prefix: str | None, drawing: dict | None
) -> dict[str, Any]:
    """`out` dumps the predictions as MMDetection does, and `drawing` has the settings of its visualisation hook."""
    if not cfg.get("test_dataloader"):
        raise MmsslError(f"{cfg.filename} has no test_dataloader.")
    if out and not out.endswith((".pkl", ".pickle")):
        raise MmsslError("--out must be a .pkl file. For COCO results, use --json-prefix.")
    inputs, stored = [*input_files(cfg), checkpoint], tuple[str, ...]()
    if "://" not in checkpoint or checkpoint.startswith(("hf://", "http")):
        content = read_checkpoint(file := checkpoint_file(checkpoint))
        cfg, stored = config_for(cfg, content), stored_classes(content)
        load_detector(cfg, file)  # MMEngine would only warn, and score random weights
    if not beyond_boxes(cfg):
        data = read_split(cfg, "test", named_classes(cfg))
        theirs, ours = (list(map(name_key, names)) for names in (stored, data.classes))
        if theirs != ours and sorted(theirs) == sorted(ours):
            raise MmsslError(
                f"{checkpoint} has its classes in the order {listing(stored)}. Give them so in the config."
            )
        lift_caps(cfg.model, crowd=data.crowd)
        use_our_readers(cfg)
        if not json_prefix and not any(len(image.labels) for image in data.images):
            json_prefix = os.path.join(cfg.work_dir, "results")
            print(f"The test set has no boxes to score with. Writing its detections to {json_prefix}.bbox.json.")
    for output in filter(None, [out, json_prefix and f"{json_prefix}.bbox.json"]):
        claim_output(output, inputs)
    skip_pretrained(cfg.model)
    cfg.update(load_from=checkpoint, resume=False)
    if json_prefix:
        cfg.merge_from_dict(dict(test_evaluator=dict(format_only=True, outfile_prefix=json_prefix)))
    if drawing:
        cfg.merge_from_dict({"default_hooks.visualization": dict(type="mmdet.DetVisualizationHook", **drawing)})
    with fresh_runner(cfg) as runner:
        if out:
            runner.test_evaluator.metrics.append(_SealedDump(out_file_path=out))
        return runner.test()
