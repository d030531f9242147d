"""Turns image files of every format into 8-bit pixels."""
