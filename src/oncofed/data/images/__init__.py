"""Turns an image file into the pixels that a model sees, and caches them."""
