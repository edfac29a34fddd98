"""Linear algebra, workers and type aliases, which know nothing of models."""
