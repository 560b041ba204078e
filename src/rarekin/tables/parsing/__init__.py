"""From raw cells to typed values: what each column holds, and how its numbers and dates are written."""
