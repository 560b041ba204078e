"""Findings on a table: ids, leaks, duplicates and doubtful labels."""
