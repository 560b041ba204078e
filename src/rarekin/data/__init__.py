"""Loads and checks labelled tables, in one way for `fit`, `evaluate` and `compare`."""
