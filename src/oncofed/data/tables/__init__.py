"""Reads tables and spreadsheets: their rows, their cells, and the role of each column."""
