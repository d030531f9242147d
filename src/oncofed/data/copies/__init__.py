"""The search for rotated, flipped and zoomed copies of one picture."""
