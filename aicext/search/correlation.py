"""Which numeric terms are too correlated to be in one model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Real

import numpy as np
from scipy.linalg import orth

from aicext._utils.linalg import QRFactor
from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray
from aicext.design import Design, Rows
from aicext.errors import AicextError

_ROUNDING = 1e-12


def too_correlated(design: Design, limit: float, weight_keys: Sequence[str]) -> BoolArray:
    """Mark the pairs of numeric terms whose correlation passes `limit`, whatever its sign.

    Between terms of several columns, such as splines, it is their first canonical correlation: the largest
    that a combination of one term's columns has with a combination of the other's. Each row counts by its
    frequency or sampling weight, which the design holds under `weight_keys`.
    """
    if isinstance(limit, bool) or not isinstance(limit, Real) or not 0 <= float(limit) <= 1:
        raise AicextError(f"max_correlation must lie between 0 and 1, such as 0.7, not {limit!r}.")
    # The columns of this factor have the same inner products as the centred columns of the design.
    centred = design.reduce(partial(_factor, weight_keys), QRFactor.merge).centred
    columns = {block.term: block.columns for block in design.blocks if design.is_numeric(block.term)}
    bases = {term: _orthonormal(centred[:, own]) for term, own in columns.items()}
    bases = {term: basis for term, basis in bases.items() if basis.size}
    correlation = np.zeros((len(design.terms),) * 2)
    if bases:
        stacked, widths = np.hstack(list(bases.values())), [basis.shape[1] for basis in bases.values()]
        cosines, starts = stacked.T @ stacked, np.cumsum([0, *widths])
        # Where either term has one column, the correlation is the length of their block of cosines.
        lengths = np.sqrt(np.add.reduceat(np.add.reduceat(cosines**2, starts[:-1]), starts[:-1], axis=1))
        wide = {place: slice(*starts[place : place + 2]) for place, width in enumerate(widths) if width > 1}
        for first in wide:
            lengths[first, list(wide)] = [
                np.linalg.norm(cosines[wide[first], each], 2) for each in wide.values()
            ]
        correlation[np.ix_(list(bases), list(bases))] = lengths
    # Terms in different parts of a model, such as x and zero(x), are never in one regression.
    parts = np.array([term.part for term in design.terms])
    rivals = (parts[:, None] == parts) & ~np.eye(parts.size, dtype=bool)
    return np.asarray(rivals & (np.maximum(correlation, correlation.T) > limit + _ROUNDING))


def _factor(weight_keys: Sequence[str], rows: Rows) -> QRFactor:
    weights = [rows.aligned(key) for key in weight_keys]
    return QRFactor.of(rows.exog, np.prod(weights, axis=0) if weights else None)


def _orthonormal(columns: FloatArray) -> FloatArray:
    """Return a basis of the columns' span, whatever their units; it is empty for a constant."""
    norms = np.linalg.norm(columns, axis=0)
    scaled = columns[:, norms > 0] / norms[norms > 0]
    return scaled if scaled.shape[1] < 2 else np.asarray(orth(scaled, RANK_TOLERANCE))
