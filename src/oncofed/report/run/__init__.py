"""The report of one model: a run's, or an evaluation's."""
