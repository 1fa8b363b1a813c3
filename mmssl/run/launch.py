"""What a launch does with its folder before the first stage."""

from __future__ import annotations

from mmssl.io.atomic import PARTIAL_FILES
from mmssl.io.versioned import write_versioned
from mmssl.mmconfig.loading import read_config
from mmssl.plan import Stage
from mmssl.ranks import on_first_rank
from mmssl.run.cycles import leave_inputs
from mmssl.run.ledger import Ledger
from mmssl.run.locks import locked, locked_by_all_ranks
from mmssl.run.setup import RunSetup
from mmssl.run.upgrade import adopt_old_stages


def begin_launch(setup: RunSetup, ledger: Ledger) -> list[Stage]:
    """List the pool, refuse what would harm a file, note the run's settings, and return the stages to be made."""
    cfg, folder = setup.cfg, setup.folder
    if cfg.get("resume"):  # OpenMMLab's --resume clears load_from, which the teachers that have yet to start need
        if on_first_rank(folder.run_record):
            cfg.load_from = setup.record.load_from
        elif cfg.filename:
            cfg.load_from = read_config(cfg.filename).get("load_from")
    on_first_rank(lambda: folder.claim(setup.plan, setup.inputs()))
    with locked_by_all_ranks(folder.path / "pool"):
        setup.open_pool(folder.path / "pool")
        adopt_old_stages(setup, ledger.fingerprints)

    def note() -> list[Stage]:
        pending = ledger.pending()
        with locked(folder.path):
            for place in ("", "baseline", "inputs"):
                for partial in list((folder.path / place).glob(PARTIAL_FILES)):
                    partial.unlink()
            setup.record.load_from = cfg.get("load_from")
            if setup.pool or setup.record.pool is None:  # only a listed pool knows its image folder
                setup.record.pool = setup.pool_sources
            leave_inputs(folder, cfg, setup.data)
            write_versioned(folder.path / "run.json", setup.record)
            setup.data.cuts.write(folder.path / "split.json")
        return pending

    names = {stage.name for stage in on_first_rank(note)}
    return [stage for stage in setup.plan if stage.name in names]
