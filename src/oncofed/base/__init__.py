"""The helpers that every layer uses. Nothing here knows of images, models or sites."""
