"""Choosing a model's structure from the data."""
