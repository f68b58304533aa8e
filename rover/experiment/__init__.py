"""Trains variants of the recipe over seeds, and says which is better. Nothing here loads torch."""
