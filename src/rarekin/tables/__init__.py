"""Files to data frames, and data frames to numbers."""
