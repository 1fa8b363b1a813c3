import io
import warnings
from unittest.mock import patch

from mmengine.logging import MMLogger

from mmssl import progress
from mmssl.compat.console import quiet_console


def test_the_time_left_follows_whole_batches(monkeypatch):
    clock, lines = [0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(progress, "say", lines.append)
    counter = progress.Progress("Labelling", 30)
    for _ in range(3):
        clock[0] += 60
        for _ in range(10):
            counter.advance(1)
    assert lines == [f"Labelling [{done}/30]  eta: 0:0{left}:00" for done, left in [(10, 2), (20, 1), (30, 0)]]


def slow_run(monkeypatch):
    """Half of a job that takes twice its estimate of 100 seconds, before one of 1,000."""
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.following({"done elsewhere": 5000, "[first]": 100, "second": 1000}):
        progress.begin_job("[first]")
        counter = progress.Progress("Step", 100, ends_job=True)
        for _ in range(50):
            clock[0] += 2
            counter.advance(1)
        return progress._timeline.left()


def test_a_run_logs_once_a_minute_and_learns_its_speed(monkeypatch):
    monkeypatch.setattr(progress, "say", (lines := []).append)
    assert 100 + 1050 < slow_run(monkeypatch) < 100 + 2000
    assert len(lines) == 1 and lines[0].startswith("[first]: step 30/100; 0:") and "left for the run" in lines[0]


def test_a_resumed_job_that_ends_at_once_does_not_shorten_the_rest(monkeypatch):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.following({"stored": 3000, "half done": 1000, "new": 2000}, begun=["stored", "half done"]):
        progress.begin_job("stored")
        clock[0] += 5
        progress.begin_job("half done")
        counter = progress.Progress("Step", 500, ends_job=True)
        for _ in range(100):
            clock[0] += 1
            counter.advance(1)
        assert progress._timeline.left() == 400 + 2000


def test_a_terminal_gets_one_display_instead(monkeypatch):
    monkeypatch.setattr(progress, "say", (lines := []).append)
    monkeypatch.setattr("sys.stdout", screen := type("Terminal", (io.StringIO,), dict(isatty=lambda _: True))())
    monkeypatch.setenv("TERM", "xterm")
    left = progress.clock(slow_run(monkeypatch))
    assert not lines and "[first]: step 50/100" in screen.getvalue() and f"{left} left" in screen.getvalue()
    assert screen.getvalue().count("\n") <= 1


def test_the_console_shows_each_warning_once_and_no_chatter(tmp_path, capsys):
    logger, warned = MMLogger("console", tmp_path.name, log_file=tmp_path / "log"), set()
    with patch.object(MMLogger, "get_current_instance", lambda: logger):
        for stage in ("one", "two"):
            with quiet_console(warned, prints=True):
                progress.say(f"stage {stage}")
                logger.info("Iter(train)")
                logger.warning(f"weights differ\nin {stage}")
                print("printed")
                warnings.simplefilter("always")
                warnings.warn("from torch", stacklevel=1)
    shown = [line.rpartition(" - ")[2] for line in capsys.readouterr().out.splitlines()]
    assert shown == ["stage one", "Warning: weights differ (The log has the rest.)", "stage two"]
    assert all(text in (tmp_path / "log").read_text() for text in ("Iter(train)", "in two", "printed", "from torch"))
