"""Lets `python -m oncofed` stand for the `oncofed` command."""

from oncofed.cli.main import main

main()
