"""From an image file to the pixels that a model sees, and the cache that keeps them."""
