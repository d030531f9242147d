"""The entry point: sets the process up, runs a command, and turns errors into messages."""

import logging
import sys

from oncofed.errors import OncofedError
from oncofed.process import set_up_process
from oncofed.progress import NOTICE


def main() -> None:
    from oncofed.cli.commands import app

    set_up_process()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logger = logging.getLogger("oncofed")
    logger.setLevel(logging.INFO if sys.stderr.isatty() else NOTICE)
    logger.addHandler(_ToStderr())
    logger.propagate = False
    try:
        app(prog_name="oncofed")
    except OncofedError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Lower --threads, --batch-size or --image-size.")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Mend that, and run the command again.")


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: while a bar is shown, sys.stderr prints above it.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)
