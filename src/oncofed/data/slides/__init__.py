"""Whole slides: reading them, finding their tissue, and files of their tiles' features."""
