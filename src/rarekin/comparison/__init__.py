"""Cross-validates methods against each other: the named methods, the runs, their results and rank tests."""
