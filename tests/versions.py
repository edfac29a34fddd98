"""What the installed libraries can do."""

import numpy as np

try:
    np.linalg.matrix_rank(np.empty((1, 0)))
except ValueError:
    # statsmodels takes the rank of every design, so with this NumPy it builds no model without columns.
    BUILDS_EMPTY_MODELS = False
else:
    BUILDS_EMPTY_MODELS = True
