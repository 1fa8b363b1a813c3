from mmssl import progress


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
