"""Whole jobs, from DATA to a run folder."""
