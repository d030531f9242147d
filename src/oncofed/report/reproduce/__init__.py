"""The reports of `oncofed reproduce`, which set our figures beside the published ones."""
