"""A stage's result: plain weights, which any MMDetection tool loads, and their score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmssl.checkpoints.reading import read_checkpoint
from mmssl.checkpoints.writing import write_checkpoint
from mmssl.deploy.manifest import Manifest
from mmssl.evaluation.operating import operating_points
from mmssl.evaluation.scoring import score
from mmssl.io.records import Annotations
from mmssl.io.results import write_results
from mmssl.io.run_records import OperatingPoint, Scores, StageRecord
from mmssl.models.loading import model_text, plain_weights
from mmssl.plan import Stage
from mmssl.ranks import on_first_rank
from mmssl.run.folder import WEIGHTS_FILE
from mmssl.run.scoring import Found, detect, results_file
from mmssl.run.setup import RunSetup
from mmssl.teachers.base import TeacherSpec
from mmssl.teachers.opening import weights_digest


def export_weights(spec: TeacherSpec, sources: Sequence[Path], file: Path) -> TeacherSpec:
    """Write the checkpoints' mean, and return the detector with it. A model of `transformers` stays where it is."""
    if (cfg := spec.cfg) is None:
        return spec

    def write() -> None:
        weights, *others = (plain_weights(read_checkpoint(source)) for source in sources)
        for name, tensor in weights.items():
            if others and tensor.is_floating_point():
                weights[name] = sum((other[name] for other in others), tensor) / len(sources)
        meta: dict[str, object] = dict(dataset_meta=dict(classes=spec.classes), model=model_text(cfg.model))
        meta["deploy"] = Manifest.of(cfg, len(spec.classes)).text()
        write_checkpoint(file, dict(meta=meta, state_dict={name: own.contiguous() for name, own in weights.items()}))

    on_first_rank(write)
    return replace(spec, checkpoint=file)


def keep_weights(setup: RunSetup, stage: Stage, source: Path, record: StageRecord) -> None:
    """Write and score the stage's own weights, or their mean with the last round's where that scores better."""
    folder, images = setup.folder.of(stage), setup.data.scoring_images(stage)

    def attempt(*sources: Path) -> tuple[Scores, Found, TeacherSpec]:
        spec = export_weights(setup.spec(stage), sources, folder / WEIGHTS_FILE)
        found = detect(spec, images, folder / "inputs" / "holdout.json", setup.upright)
        return score(images, found, setup.data.ious), found, spec

    kept = attempt(source)
    # A fold could not judge fairly, since the last round has trained on it.
    if stage.start and stage.start.start and setup.options.average_rounds and setup.data.holdout:
        mean = attempt(source, Path(setup.trained(stage.start).checkpoint or ""))
        if mean[0].mAP > kept[0].mAP:
            kept, record.averaged = mean, True
        else:
            export_weights(setup.spec(stage), [source], folder / WEIGHTS_FILE)
    record.scores, found, spec = kept
    record.operating = points = operating_points(images, found, setup.data.ious)
    on_first_rank(lambda: _add_confidences(spec, images, points))  # before the digest, by which the file is known
    record.weights = on_first_rank(lambda: weights_digest(spec))
    file = results_file(folder, record.weights, images, "holdout")
    on_first_rank(lambda: write_results(file, found.items(), images.category_ids))


def _add_confidences(spec: TeacherSpec, images: Annotations, points: dict[str, OperatingPoint]) -> None:
    """Also the category ids, unless the detector has classes that the run has not."""
    if spec.cfg is None or spec.checkpoint is None:
        return
    manifest, labels = Manifest.of(spec.cfg, len(spec.classes)), spec.labels_in(images.classes).tolist()
    for own, label in enumerate(labels):
        if label >= 0:
            manifest.confidences[own] = points[images.classes[label]].confidence
    if min(labels) >= 0:
        manifest.category_ids = [images.category_ids[label] for label in labels]
    checkpoint = read_checkpoint(spec.checkpoint)
    checkpoint["meta"]["deploy"] = manifest.text()
    write_checkpoint(spec.checkpoint, checkpoint)
