"""Which subsets of terms to ask an engine for."""
