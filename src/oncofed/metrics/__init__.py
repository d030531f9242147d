"""Scores, their intervals, and the choices that are made on validation data."""
