"""Data as people hold it, read as a few plain kinds of column."""
