"""Searching and ranking models."""
