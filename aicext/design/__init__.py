"""A frame and formulas in, a Design out."""
