"""The report of `oncofed tune`."""
