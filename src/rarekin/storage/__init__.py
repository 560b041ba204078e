"""Model files: a zip of one JSON manifest and plain arrays. Loading one runs no code from it."""
