"""Lists each DATA: its files, their class names and their patients. No image is opened."""
