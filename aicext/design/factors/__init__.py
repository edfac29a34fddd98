"""The code of each factor, bound to the data's columns and evaluated on the common rows."""
