"""Columns that other columns determine: detection, and filling their sources."""
