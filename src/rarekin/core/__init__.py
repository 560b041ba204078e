"""What every layer needs: errors, notes, progress, limits, files, arrays and saved state."""
