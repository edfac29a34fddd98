"""One honest likelihood for any fitted statsmodels result."""
