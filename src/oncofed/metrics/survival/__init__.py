"""Scores of a model of survival. Each is made of terms that add up over sites."""
