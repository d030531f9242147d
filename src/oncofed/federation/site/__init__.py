"""A site: its images and model, its state between rounds, and what it may disclose."""
