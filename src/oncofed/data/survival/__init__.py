"""Reads the outcome of survival: whether an event happened, and after how long."""
