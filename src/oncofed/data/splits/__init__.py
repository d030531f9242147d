"""Deals images out to simulated sites, and splits each site for training, validation and test."""
