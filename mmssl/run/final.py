"""The final comparison: the method's best model against the baseline's, or else against where the student started."""

from __future__ import annotations

from collections import Counter

from mmssl.evaluation.bootstrap import paired_gain
from mmssl.evaluation.scoring import score
from mmssl.io.records import Annotations
from mmssl.io.run_records import Final, Reference, TagScores
from mmssl.plan import Stage
from mmssl.ranks import on_first_rank
from mmssl.run.exposure import Exposure
from mmssl.run.locks import locked, locked_by_all_ranks
from mmssl.run.scoring import Found, stage_detections
from mmssl.run.setup import RunSetup

MAX_TAG_VALUES = 12


def compare(setup: RunSetup, exposure: Exposure, best: Stage, rival: Stage) -> Final:
    data = setup.data
    images = data.test or data.scoring_images(best)

    def detect(stage: Stage) -> Found:
        with locked_by_all_ranks(setup.folder.of(stage), setup.folder.path):
            return stage_detections(setup, stage, images, "test" if data.test else "holdout")

    ours, theirs = detect(best), detect(rival)

    def tag_scores(part: Annotations) -> TagScores:
        return TagScores(len(part.images), score(part, ours, data.ious).mAP, score(part, theirs, data.ious).mAP)

    def final() -> Final:
        groups, has_baseline = data.grouping.of(images.images), any(stage.twin for stage in setup.plan)
        with locked(setup.folder.path):
            seen = any(exposure.has_seen(stage, images) for stage in (best, rival))
        return Final(
            stage=best.name,
            images="test set" if data.test else "hold-out",
            num_images=len(images.images),
            num_groups=len(set(groups)),
            used_for_selection=not data.test,
            trained_on_scored_images=seen,
            scores=score(images, ours, data.ious),
            reference=Reference(rival.name, has_baseline, score(images, theirs, data.ious)),
            gain=paired_gain(images, [ours], [theirs], data.ious, groups),
            tags={
                field: {value: tag_scores(part) for value, part in parts.items()}
                for field, parts in _tagged(images, (*data.grouping.fields, "video_name")).items()
            },
        )

    return on_first_rank(final)


def _tagged(images: Annotations, skipped: tuple[str, ...]) -> dict[str, dict[str, Annotations]]:
    """The images by each field that has a few text or yes/no values, such as the weather."""
    tagged = {}
    for field in dict.fromkeys(key for image in images.images for key in image.fields):
        values = [image.fields.get(field) for image in images.images]
        counts = Counter(value for value in values if isinstance(value, str | bool) and value != "")
        if field not in skipped and 2 <= len(counts) <= min(MAX_TAG_VALUES, len(values) / 2):
            parts = {str(tag): images.subset([value == tag for value in values]) for tag in counts}
            tagged[field] = {tag: part for tag, part in sorted(parts.items()) if part.box_counts().any()}
    return tagged
