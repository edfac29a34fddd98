"""A ranking as figures."""
