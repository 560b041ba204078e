"""Compiled trees on plain arrays."""
