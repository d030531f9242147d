"""`oncofed tune`: a search on each DATA, whose optima are carried into a federation."""
