"""Running a stage's weights over labelled images, exactly as the user's test pipeline does."""

from __future__ import annotations

from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmssl.io.annotations import write_coco
from mmssl.io.digest import annotations_digest
from mmssl.io.ids import normal_id
from mmssl.io.records import Annotations, Detections, Id
from mmssl.io.results import read_results, write_results
from mmssl.models.loading import load_detector
from mmssl.models.tuning import varying_shapes
from mmssl.progress import Progress
from mmssl.ranks import gather, on_first_rank
from mmssl.run.folder import WEIGHTS_FILE
from mmssl.teachers.mmdet import detections_of
from mmssl.training.stage_config import scoring_loader


def results_file(folder: Path, images: Annotations, role: str) -> Path:
    return folder / f"results_{role}_{annotations_digest(images)[:8]}.json"


def stage_detections(cfg: Config, folder: Path, images: Annotations, role: str) -> dict[Id, Detections]:
    """The detections of the stage in `folder`, by image id. They are computed once and kept as COCO results."""
    file = results_file(folder, images, role)
    if not on_first_rank(file.exists):
        listed = folder / "inputs" / f"{role}.json"
        on_first_rank(lambda: write_coco(listed, images, absolute=True))
        found = {image: own for part in gather(_predict(cfg, folder, listed, images)) for image, own in part.items()}
        ordered = [(image.id, found[normal_id(image.id)]) for image in images.images]
        on_first_rank(lambda: write_results(file, ordered, images.category_ids))
    stored = read_results(file, images.category_ids)
    return {image.id: stored.get(normal_id(image.id), Detections()) for image in images.images}


@torch.no_grad()
@varying_shapes()
def _predict(cfg: Config, folder: Path, listed: Path, images: Annotations) -> dict[Id, Detections]:
    model = load_detector(cfg, folder / WEIGHTS_FILE, max_boxes=2 * max(len(image.labels) for image in images.images))
    settings = scoring_loader(cfg, listed, images.classes)
    settings.persistent_workers = False
    loader = Runner.build_dataloader(settings, seed=0)
    progress, found = Progress(f"Scoring {folder.name} on the {listed.stem} images", len(loader.sampler)), {}
    for batch in loader:
        results = model.test_step(batch)
        found.update({normal_id(result.img_id): detections_of(result) for result in results})
        progress.advance(len(results))
    return found
