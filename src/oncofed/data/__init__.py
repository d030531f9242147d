"""From what users hold to batches: sources, groups, sites and splits, cached pixels."""
