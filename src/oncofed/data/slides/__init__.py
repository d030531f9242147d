"""Reads whole slides, finds their tissue, and reads and writes files of their tiles' features."""
