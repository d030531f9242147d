"""Boxes around lesions: their files, their images, and where a model sees them."""
