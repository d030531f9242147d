"""The entry point: sets the process up, runs a command, and turns errors into messages."""

import os
import sys

from oncofed.errors import OncofedError
from oncofed.process import PARENT, end_with, log_to_stderr, set_up_process


def main() -> None:
    from oncofed.cli.commands import app

    set_up_process()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log_to_stderr()
    if parent := os.environ.pop(PARENT, None):
        end_with(int(parent))
    try:
        app(prog_name="oncofed")
    except OncofedError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Lower --threads, --batch-size or --image-size.")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Mend that, and run the command again.")
