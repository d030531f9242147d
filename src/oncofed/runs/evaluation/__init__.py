"""Turns predictions, or the sums that real sites send, into the scores of metrics.json."""
