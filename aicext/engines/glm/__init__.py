"""Many subsets of one regression, in batches of Newton steps."""
