"""From a table file to a model that remembers its table, and on to predictions, explanations and scores."""
