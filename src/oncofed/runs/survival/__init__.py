"""A run whose outcome is survival. It is fitted as any run is, and has scores of its own."""
