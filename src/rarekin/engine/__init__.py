"""Exact searches and kernel sums: arrays in, arrays out."""
