"""The commands that make many runs, and the workers that carry them out."""
