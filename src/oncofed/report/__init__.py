"""Figures, tables and pages, drawn from a run folder alone."""
