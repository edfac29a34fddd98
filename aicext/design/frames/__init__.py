"""Data as people hold it, read as a few plain kinds of column."""

from aicext.design.frames.table import Header

__all__ = ["Header"]
