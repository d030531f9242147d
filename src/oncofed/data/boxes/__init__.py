"""Reads bounding boxes of lesions, matches them to images, and places them in a model's input."""
