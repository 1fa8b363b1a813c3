"""The part of migrating formats 1 to 3 that needs the run's config: their fingerprints, and their wrong results."""

from __future__ import annotations

from functools import partial
from itertools import product

import numpy as np

from mmssl.compat.config_tree import type_name
from mmssl.evaluation.scoring import score
from mmssl.io.digest import annotations_digest, digest
from mmssl.io.records import Detections
from mmssl.io.results import read_result_file
from mmssl.io.run_records import StageRecord
from mmssl.models.loading import build_model
from mmssl.plan import Stage
from mmssl.ranks import on_first_rank
from mmssl.run.fingerprint import CONTENT, Fingerprint, Fingerprints
from mmssl.run.scoring import stage_detections
from mmssl.run.setup import RunSetup

WRONG = "it rests on predictions that mmssl 0.3 and earlier got wrong (see the changelog)"
_UNDIGESTED = ("batch_size", "outside", "review_images")


def in_todays_terms(then: Fingerprint, now: Fingerprint, setup: RunSetup, stage: Stage) -> Fingerprint:
    """What an earlier format did not record is taken as unchanged.

    Those formats digested `rpg` as it was given, with `earlier_weight` and the views filled in by some of them.
    """
    if CONTENT in then:
        return then
    if "rpg" in then:
        options = setup.labeling_options(stage)
        given = {k: v for k, v in setup.given_rpg(stage.number == 1).items() if k not in _UNDIGESTED}
        weights = [int(weight) if weight.is_integer() else weight for weight in map(float, options.size_weights)]
        views = [{}, dict(sizes=options.sizes, size_weights=weights)]
        for filled, earlier in product(views, [{}, *(dict(earlier_weight=weight) for weight in (0, 0.0, 1, 1.0))]):
            if then["rpg"] == digest([filled | given | earlier, options.outside_digests()]):
                return now | then | {"rpg": now["rpg"]}
    return now | then


def adopt_old_stages(setup: RunSetup, fingerprints: Fingerprints) -> None:
    """Give each unchanged stage of an earlier format today's fingerprint, unless its results were wrong."""
    records = on_first_rank(lambda: {s: record for s in setup.plan if (record := setup.folder.record(s))})
    for stage, record in records.items():
        if CONTENT in record.fingerprint or (stage.teachers and not setup.pool):
            continue
        now = fingerprints.of(stage, {other: own for other, own in records.items() if own.finished})
        if in_todays_terms(record.fingerprint, now, setup, stage) != now:
            continue
        wrong = {one: _scored_wrongly(setup, one, records.get(one)) for one in (stage, *stage.teachers)}
        tuned = type_name(setup.cfg.optim_wrapper) == "TunedOptimWrapper" and not record.given
        record.fingerprint = now
        if any(wrong[one] for one in stage.teachers) or (wrong[stage] and (tuned or not _has_weights(setup, stage))):
            record.fingerprint = now | {WRONG: "yes"}
        elif wrong[stage]:
            images = setup.data.scoring_images(stage)
            record.scores = score(images, stage_detections(setup, stage, images, "holdout"), setup.data.ious)
        on_first_rank(partial(setup.folder.save, stage, record, copy_only=not any(wrong.values())))


def _has_weights(setup: RunSetup, stage: Stage) -> bool:
    return on_first_rank(lambda: setup.folder.find_weights(stage)) is not None


def _scored_wrongly(setup: RunSetup, stage: Stage, record: StageRecord | None) -> bool:
    """Those formats gave mmcv's compiled operators a layout that they misread, and scored without `round_overrides`.

    Where either may have happened, the stored detections are compared with the stock model's.
    """
    cfg = setup.spec(stage).cfg
    if not record or not record.finished or record.made_by > 3 or cfg is None:
        return False
    compiled = any(type(module).__module__.startswith("mmcv.ops") for module in build_model(cfg.model).modules())
    if not compiled and cfg.model == setup.cfg.model:
        return False
    images = setup.data.scoring_images(stage)
    file = setup.folder.of(stage) / f"results_holdout_{annotations_digest(images)[:8]}.json"
    if not _has_weights(setup, stage) or not on_first_rank(file.exists):
        return compiled
    stock = Detections.join(list(stage_detections(setup, stage, images, "holdout").values()))
    stored = on_first_rank(lambda: read_result_file(file).detections)
    totals = [[found.scores.sum(), found.scores @ found.boxes.sum(1)] for found in (stored, stock)]
    return not np.allclose(totals[0], totals[1], rtol=0.02)
