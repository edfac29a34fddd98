"""Many Gaussian linear models, from one pass over the rows."""
