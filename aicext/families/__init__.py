"""Log densities on arrays, with their derivatives, maxima and samples."""
