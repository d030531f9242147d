"""Partitions images among simulated sites, and splits each for training, validation and test."""
