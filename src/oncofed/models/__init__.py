"""Backbones, the classifier built on them, and the model file."""
