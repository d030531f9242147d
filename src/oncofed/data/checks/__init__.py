"""Looks at the images for what would mislead a model, and for what kind they are."""
