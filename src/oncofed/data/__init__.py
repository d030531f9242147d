"""Turns a user's files into batches: sources, groups, sites and splits, cached pixels."""
