"""Making a run as long as the time that its user has."""

from __future__ import annotations

import time
from typing import Any

import msgspec
from mmengine.config import Config

from mmssl.errors import MmsslError
from mmssl.plan import Stage
from mmssl.progress import say
from mmssl.run.check import trial_pool
from mmssl.run.estimate import Estimate, estimate, planned_steps
from mmssl.run.pace import Paces
from mmssl.run.rehearsal import rehearse
from mmssl.run.setup import RunSetup

GUESTS_SHARE, LABELING_SHARE = 0.3, 0.35  # the most of the time that goes to training other teachers, and to the pool
FEWEST_POOL_IMAGES, FEWEST_STEPS = 50, 50  # a teacher of fewer steps may give no label at all


def fit_into(cfg: Config, minutes: float) -> tuple[float, dict[str, Any]]:
    """Measure the config's run, and return the factor for its length with the changes to its `train_cfg`."""
    start = time.monotonic()
    say(f"Measuring this machine, to choose a run of {minutes:g} minutes.")
    setup, paces = RunSetup(cfg), Paces()
    with trial_pool(setup):
        list(rehearse(setup, setup.selected, paces))
        whole = estimate(setup, setup.selected, paces, 1)
    spent = 2 * (time.monotonic() - start)  # the run reads its data and rehearses once more
    guests = [stage for stage in setup.selected if setup.is_guest(stage) and not setup.spec(stage).checkpoint]
    pool = len(setup.pool.pool) if setup.pool else 0
    holdout = len(setup.data.holdout.images) if setup.data.holdout else 0
    teachers = sum(stage.kind == "teacher" for stage in setup.plan)
    ratio, keeps_guests, most = divide(60 * minutes - spent, whole, guests, teachers > len(guests), pool, holdout)

    trained = [stage for stage in setup.selected if whole.costs[stage].training and stage not in guests]
    steps = ratio * max((planned_steps(setup, stage, 1) for stage in trained), default=0)
    if steps < FEWEST_STEPS:
        raise MmsslError(
            f"{minutes:g} minutes leave no time for training here. Give more, or a smaller model or input_size."
        )
    loop: dict[str, Any] = dict(max_pool=most) if most < pool else {}
    choices = [f"{steps:,.0f} steps for the longest stage", f"{most:,} of the {pool:,} pool images"]
    if not keeps_guests:
        gone, given = {stage.number for stage in guests}, enumerate(setup.options.teachers, 1)
        loop.update(foundation=False, teachers=[msgspec.to_builtins(own) for n, own in given if n not in gone])
        choices += [f"no {setup.spec(stage).short_name}" for stage in guests]
    say(f"Chose {', '.join(choices)}.")
    return ratio, loop


def divide(
    seconds: float, whole: Estimate, guests: list[Stage], optional: bool, pool: int, holdout: int
) -> tuple[float, bool, int]:
    """The factor for the steps, whether the `guests` stay, and the pool's size.

    Guests are teachers that train by a config of their own, and so keep their length or, if `optional`, are left out.
    """
    keeps_guests = not optional or sum(whole.costs[stage].training for stage in guests) <= GUESTS_SHARE * seconds
    gone = [] if keeps_guests else guests
    costs = {stage: cost for stage, cost in whole.costs.items() if stage not in gone}
    labeling = sum(own for cost in costs.values() for teacher, own in cost.labeling.items() if teacher not in gone)
    if labeling > LABELING_SHARE * seconds:
        per_image = labeling / (pool + holdout)
        pool = min(pool, max(FEWEST_POOL_IMAGES, int(LABELING_SHARE * seconds / per_image) - holdout))
        labeling = per_image * (pool + holdout)
    fixed = whole.final + sum(cost.other + cost.training * (stage in guests) for stage, cost in costs.items())
    training = sum(cost.training for stage, cost in costs.items() if stage not in guests)
    return (seconds - fixed - labeling) / training if training else 0, keeps_guests, pool
