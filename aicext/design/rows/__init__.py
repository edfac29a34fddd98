"""The rows that all candidates share, in memory or in the partitions of a Dask frame."""
