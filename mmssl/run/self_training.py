"""The method from end to end.

Teachers are trained on folds of the labelled images, or are given. In each round, the teachers of that round label the
pool, and the student trains on labelled and pseudo-labelled images; it is then the next round's teacher. The baseline
takes the same rounds without the pool. `plan.py` says which stage starts from which, and who labels for whom.
"""

from __future__ import annotations

import time
from functools import partial

from mmengine.dist import get_world_size, is_main_process

from mmssl.compat.console import quiet_console
from mmssl.io.run_records import RunSummary, StageRecord
from mmssl.plan import Stage
from mmssl.progress import begin_job, following, say
from mmssl.ranks import failing_together, on_first_rank
from mmssl.report.text import closing_table
from mmssl.run.estimate import FINAL, estimate, job_name
from mmssl.run.launch import begin_launch
from mmssl.run.ledger import Ledger, mean_ap
from mmssl.run.locks import locked_by_all_ranks
from mmssl.run.pace import Paces
from mmssl.run.rehearsal import rehearse
from mmssl.run.setup import RunSetup
from mmssl.run.steps import label_pool, train
from mmssl.run.summary import SummaryWriter
from mmssl.run.weights import keep_weights


def self_train(setup: RunSetup) -> RunSummary:
    """Every rank runs this. What an earlier launch has finished is not made again."""
    ledger = Ledger(setup)
    summary = SummaryWriter(setup, ledger)
    with failing_together(setup.folder.path):
        pending = begin_launch(setup, ledger)
        paces = Paces()
        for line in [*setup.data.notes, *rehearse(setup, pending, paces)]:
            say(line)
        expected = on_first_rank(lambda: estimate(setup, pending, paces, get_world_size()))
        if pending:
            say(str(expected))
        with following(expected.jobs, expected.begun, is_main_process()), quiet_console(setup.warned):
            for stage in setup.selected:
                _see_to(setup, ledger, summary, stage)
            begin_job(FINAL)
            result = summary.conclude()
    say(f"{closing_table(result)}\nThe run is in {setup.folder.path}.")
    return result


def _see_to(setup: RunSetup, ledger: Ledger, summary: SummaryWriter, stage: Stage) -> None:
    with locked_by_all_ranks(setup.folder.of(stage), setup.folder.path):
        record = on_first_rank(partial(ledger.admit, stage))
        if record is None:  # the rounds have stopped helping
            return
        if record.finished:
            say(f"{stage.name} is already finished.")
        else:
            on_first_rank(summary.publish)
            make_stage(setup, stage, record)
    say(f"{stage.name}: mAP {100 * mean_ap(record):.1f} on the hold-out.")


def make_stage(setup: RunSetup, stage: Stage, record: StageRecord) -> None:
    start, spec = time.monotonic(), setup.spec(stage)
    if spec.checkpoint:
        checkpoint, record.given = spec.checkpoint, spec.short_name
    else:
        pseudo_labels = label_pool(setup, stage, record) if stage.teachers else None
        checkpoint = train(setup, stage, record, pseudo_labels)
    begin_job(job_name(stage, "scoring"))
    keep_weights(setup, stage, checkpoint, record)
    record.seconds = time.monotonic() - start
    on_first_rank(lambda: setup.folder.finish(stage, record))
