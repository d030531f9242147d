"""The report of a model of survival."""
