"""Simulated tables with known parameters."""
