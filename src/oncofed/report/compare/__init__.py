"""The report of `oncofed compare`."""
