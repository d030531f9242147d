"""The checks that every shipped method passes, for a method of your own."""

from oncofed.testing.checks import check_method

__all__ = ["check_method"]
