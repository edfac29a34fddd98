"""Linear algebra, workers, seeds and type aliases, which know nothing of models."""
