"""The columns of each term, coded as patsy codes them."""
