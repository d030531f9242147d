"""One run, from its settings to its folder, for simulated and real sites alike."""
