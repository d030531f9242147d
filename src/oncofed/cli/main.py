"""The entry point: sets the process up, runs a command, and turns errors into messages."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from oncofed.base.errors import OncofedError
from oncofed.base.event_log import EVENT_LOG, recording
from oncofed.base.process import PARENT, end_with, log_to_stderr, set_up_process
from oncofed.base.wording import printable


@contextmanager
def _interruptible() -> Iterator[None]:
    """Exits quietly after Ctrl-C, even where native code turns it into an error of its own."""
    was_pressed = False

    def interrupt(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception:
        if was_pressed:
            sys.exit(130)
        raise


def main() -> None:
    set_up_process()
    for stream in (sys.stdout, sys.stderr):
        # Windows would write a file or a pipe in a code page that lacks signs such as ε and −.
        encoding = "utf-8" if sys.platform == "win32" else None
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    log_to_stderr()
    if parent := os.environ.pop(PARENT, None):
        end_with(int(parent))
    with recording(os.environ.pop(EVENT_LOG, None)):
        _run_command()


def _run_command() -> None:
    from oncofed.algorithms.registry import describe_method_error
    from oncofed.cli.commands import app

    try:
        with _interruptible():
            app(prog_name="oncofed")
    except OncofedError as error:
        sys.exit(printable(f"Error: {error}"))
    except MemoryError:
        sys.exit("Error: out of memory. Lower --threads, --batch-size or --image-size.")
    except OSError as error:
        place = printable(f"{error.filename}: ") if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Mend that, and run the command again.")
    except Exception as error:
        if not (fault := describe_method_error(error)):
            raise
        sys.exit(printable(f"Error: {fault}"))
