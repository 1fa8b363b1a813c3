"""Running a stage's weights over labelled images, on the stock path."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from mmengine.dist import get_dist_info
from mmengine.runner import Runner

from mmssl.errors import MmsslError
from mmssl.io.annotations import write_coco
from mmssl.io.digest import annotations_digest, content_digest, digest
from mmssl.io.ids import normal_id
from mmssl.io.ownership import is_sealed
from mmssl.io.records import Annotations, Detections, Id
from mmssl.io.results import read_results, write_results
from mmssl.mmconfig.loading import scope_of
from mmssl.models.loading import load_detector
from mmssl.models.tuning import varying_shapes
from mmssl.plan import Stage
from mmssl.progress import Progress
from mmssl.ranks import gather, on_first_rank
from mmssl.run.setup import RunSetup
from mmssl.teachers.base import Limits, TeacherSpec, View
from mmssl.teachers.mmdet import detections_of
from mmssl.teachers.opening import first_frame, open_teacher
from mmssl.training.stage_data import scoring_loader

Found = dict[Id, Detections]


def stage_detections(setup: RunSetup, stage: Stage, images: Annotations, role: str) -> Found:
    """A finished stage's detections, by image id. They are computed once and kept as COCO results."""
    file = on_first_rank(lambda: results_file(setup.folder.of(stage), _weights_of(setup, stage), images, role))

    def stored() -> Found | None:
        with suppress(MmsslError):
            return read_results(file, images.category_ids) if file.exists() and is_sealed(file) else None
        return None

    if (found := on_first_rank(stored)) is None:
        made = detect(setup.trained(stage), images, setup.folder.of(stage) / "inputs" / f"{role}.json", setup.upright)
        on_first_rank(lambda: write_results(file, made.items(), images.category_ids))
        found = on_first_rank(stored) or {}
    return {image.id: found.get(normal_id(image.id), Detections()) for image in images.images}


def _weights_of(setup: RunSetup, stage: Stage) -> str:
    record = setup.folder.finished(stage)
    assert record is not None
    return record.weights


def results_file(folder: Path, weights: str, images: Annotations, role: str) -> Path:
    ids = [images.category_ids, [image.id for image in images.images]]
    return (
        folder / f"results_{role}_{digest([weights, ids, annotations_digest(images), content_digest(images)])[:8]}.json"
    )


@torch.no_grad()
@varying_shapes()
def detect(
    spec: TeacherSpec,
    images: Annotations,
    listed: Path,
    upright: bool,
    floor: float | None = None,
    laps: list[float] | None = None,
) -> Found:
    """Under the labels of `images`, which are written to `listed`. Each rank takes its share.

    `laps` gathers the seconds that an image took, batch by batch.
    """
    assert spec.checkpoint is not None
    limits, found = Limits(0, floor, images.crowd), {}
    rank, world_size = get_dist_info()
    progress = Progress(f"Scoring on the {listed.stem} images", len(images.images[rank::world_size]))

    def advance(count: int, since: float) -> float:
        progress.advance(count)
        if laps is not None:
            laps.append((progress.counted - since) / count)
        return progress.counted

    if spec.cfg is None:
        teacher, last = open_teacher(spec, limits, first_frame([images.images[0].path], upright)), time.monotonic()
        for image in images.images[rank::world_size]:
            found[normal_id(image.id)] = teacher.predict([first_frame([image.path], upright)], [View()])[0][0]
            last = advance(1, last)
    else:
        on_first_rank(lambda: write_coco(listed, images, absolute=True))
        model = load_detector(spec.cfg, spec.checkpoint, **limits._asdict())
        with scope_of(spec.cfg):
            settings = scoring_loader(spec.cfg, listed, images.classes)
            settings.persistent_workers, last = False, time.monotonic()
            for batch in Runner.build_dataloader(settings, seed=0):
                results = model.test_step(batch)
                found.update({normal_id(result.img_id): detections_of(result) for result in results})
                last = advance(len(results), last)
    found, labels = {id_: own for part in gather(found) for id_, own in part.items()}, spec.labels_in(images.classes)
    renamed = {i.id: replace(own := found[normal_id(i.id)], labels=labels[own.labels]) for i in images.images}
    return {id_: own[own.labels >= 0] for id_, own in renamed.items()}
