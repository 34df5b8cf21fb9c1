"""Immutable model specifications, which contain no data."""
