"""A site's two logs: of every message, and of what went wrong."""

from datetime import UTC, datetime
from pathlib import Path

MESSAGES, ERRORS = "messages.log", "errors.log"
_AFTER_THE_TIME = " UTC  "


def note(log: Path, text: str) -> bool:
    """Appends an entry. Returns whether it could."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}{_AFTER_THE_TIME}{text}\n")
    except OSError:
        return False
    return True


def lines_of(log: Path) -> list[str]:
    return log.read_text("utf-8", errors="replace").splitlines() if log.exists() else []


def time_and_text(line: str) -> tuple[str, str]:
    time, _, text = line.partition(_AFTER_THE_TIME)
    return time, text
