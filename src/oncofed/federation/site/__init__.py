"""A site: its work on its images, its state between rounds, and its one way out."""
