"""What a stage's result depends on: a digest of each resolved setting and each input, by the name that users know."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache

from mmssl.io.digest import annotations_digest, content_digest, digest, file_digest
from mmssl.io.run_records import StageRecord
from mmssl.mmconfig.model import portable
from mmssl.mmconfig.pipelines import inference_leaf
from mmssl.plan import Stage
from mmssl.run.setup import RunSetup
from mmssl.teachers.opening import weights_digest

CONTENT = "the images' content"
Fingerprint = dict[str, str]


class Fingerprints:
    def __init__(self, setup: RunSetup) -> None:
        self.setup = setup
        self._own = cache(self._own_parts)

    def of(self, stage: Stage, finished: Mapping[Stage, StageRecord]) -> Fingerprint:
        """`finished` has the stages that it may build on. While the pool is not open, the pool's parts are absent."""
        parts, weights = dict(self._own(stage)), {other: record.weights for other, record in finished.items()}
        if stage.start:
            parts["starting weights"] = weights.get(stage.start, "")
        if stage.teachers:
            parts["teachers"] = digest([weights.get(teacher) for teacher in stage.teachers])
        if stage.twin:
            twin = finished.get(stage.twin)
            parts |= {"steps": digest(twin and twin.schedule), "its round's steps": digest(twin and twin.steps)}
        if stage.teachers and self.setup.pool:
            parts |= {"pool": self.setup.pool.pool.digest, "the pool's content": self.setup.pool.pool.content_digest}
        return parts

    def _own_parts(self, stage: Stage) -> Fingerprint:
        setup, options, spec = self.setup, self.setup.options, self.setup.spec(stage)
        scoring = setup.data.scoring_images(stage)
        parts = {"hold-out": annotations_digest(scoring), "IoUs": digest(setup.data.ious)}
        if spec.checkpoint:
            model, pipeline = (spec.cfg.model, inference_leaf(spec.cfg).get("pipeline")) if spec.cfg else (None, None)
            parts |= {"given checkpoint": weights_digest(spec), CONTENT: content_digest(scoring)}
            settings = {
                "model": model,
                "test pipeline": pipeline,
                "its classes": spec.labels_in(setup.classes).tolist(),
            }
        else:
            images, settings = setup.data.training_images(stage), setup.recipe(stage).settings()
            parts["training images"] = annotations_digest(images)
            parts[CONTENT] = digest([content_digest(images), content_digest(scoring)])
            settings["the images' other entries"] = list(filter(None, (_entries(i.extras) for i in images.images)))
        if stage.start:
            settings |= {"oversample_rare": options.oversample_rare, "average_rounds": options.average_rounds}
        elif not spec.checkpoint:
            start = setup.load_from(stage)
            parts["load_from"] = file_digest(start) if start and os.path.isfile(start) else str(start)
        if stage.teachers:
            votes = [setup.spec(teacher) for teacher in stage.teachers]
            settings |= {
                "rpg": setup.labeling_options(stage).shaping(),
                "the teachers' votes": [[vote.weight, vote.labels_in(setup.classes).tolist()] for vote in votes],
                "the teachers' views": [bool(vote.cfg and vote.cfg.get("one_view")) for vote in votes],
                "groups": [options.group_field, options.group_pattern],
                "labeled_share": options.labeled_share,
                "adapt_share": options.adapt_share,
                "labeled_finish": options.labeled_finish,
            }
        return parts | {name: digest(portable(value)) for name, value in settings.items()}


def _entries(extras: dict) -> dict:
    """Without the folders of paths, so that the data may move."""
    return {key: os.path.basename(value) if isinstance(value, str) else value for key, value in extras.items()}
