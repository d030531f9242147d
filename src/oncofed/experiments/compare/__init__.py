"""`oncofed compare`: a grid of methods, scenarios, recipes and seeds."""
