import pytest

from oncofed.base import progress
from oncofed.base.event_log import read_events, recording
from oncofed.base.events import log


@pytest.mark.parametrize(("pause", "steps"), [(0, [0, 0.5, 1]), (3600, [])])
def test_a_hushed_runs_slow_steps_appear_within_the_whole(tmp_path, monkeypatch, pause, steps):
    monkeypatch.setattr(progress, "_STEP_PAUSE", pause)
    monkeypatch.setattr(log, "handlers", [])
    level = log.level
    with recording(str(tmp_path / "events")), progress.bar("Folds", 5) as whole:
        with progress.hushed(), progress.bar("training", 2) as step:
            log.warning("of one run")
            step(1)
            step(1)
        whole(1)
    log.handlers[0].close()
    log.setLevel(level)
    assert [(event.text, event.share) for event in read_events(tmp_path / "events")] == [
        ("Folds", 0),
        *(("Folds (training)", share) for share in steps),
        ("Folds", 0.2),
    ]
