"""Reads the further columns of a table: covariates, subgroups, units and a breast's side."""
