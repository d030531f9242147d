"""Every setting: the schema, its recipes, and the study file."""
