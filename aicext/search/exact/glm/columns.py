"""Columns with the same models as a search's own, on which cross products lose few digits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import triangle
from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.conditioning import Coordinates
from aicext.mle.regression import Regression
from aicext.search.exact.linear.space import own_columns
from aicext.search.exact.nesting import flags_without_a_bound
from aicext.search.rules import Rules, reached

# Beyond this, what the rank rule calls aliased could look like a column of its own after the change.
_MOST_CANCELLATION = 1e7


class WeightedResults(NamedTuple):
    """What the kernel learns of a batch of nodes. All but the last two fields are as in `KernelResults`.

    Attributes
    ----------
    separates : ndarray, shape (nodes, terms)
        Above 0 for a term in a dependence that holds only because some rows are left out.
    aliased : ndarray, shape (nodes, terms)
        Above 0 for a term in a dependence among three or more free columns.
    """

    least_rank: FloatArray
    bound: FloatArray
    priced: FloatArray
    rise_without: FloatArray
    rise_with: FloatArray
    usage: FloatArray
    fitted_squares: FloatArray
    separates: FloatArray
    aliased: FloatArray


@dataclass(frozen=True, eq=False)
class SearchColumns:
    """The kept terms' columns, and then each free term's. Each has mean square 1, or is 0.

    A term's columns are orthogonal to each other and to those of the terms that come with it in every model.

    Attributes
    ----------
    regression : Regression
        The likelihood on these columns, and on the rows that have weight.
    transposed, gram : ndarray
        The columns as rows, and their cross products.
    starts : ndarray of int, shape (terms + 1,)
        Free term t has the columns ``starts[t]:starts[t + 1]``.
    sure_widths : ndarray of int, shape (terms,)
        How many of each term's columns add to the rank of any model.
    bounds_nothing : numpy.uint8
        The flags of the fits that do not bound their submodels.
    tilt : float
        The angle by which rounding may have turned the span of a model that holds near copies.
    least_llf : float
        That of the kept terms alone.
    """

    regression: Regression
    transposed: FloatArray
    gram: FloatArray
    starts: IntArray
    sure_widths: IntArray
    bounds_nothing: np.uint8
    tilt: float
    least_llf: float

    @classmethod
    def of(cls, regression: Regression, spans: BoolArray, rules: Rules) -> SearchColumns | None:
        """Return None if the columns cancel too many digits."""
        factor, rows = regression.factors[0], np.flatnonzero(regression.combined_weights)
        kept = factor.independent(np.atleast_2d(spans[rules.keep].any(axis=0)))
        own = own_columns(factor, spans, rules)
        standardised = Coordinates.standardised(
            regression.exogs[0][rows], factor, np.vstack([kept, np.ones_like(kept)])
        )
        root = QRFactor.of(standardised.exog).uncentred / np.sqrt(rows.size)
        independent = factor.independent(reached(rules.closure[rules.free] | rules.keep, spans))
        margins = reached((rules.needs & ~rules.needs.T)[rules.free] | rules.keep, spans)
        change = np.hstack(
            [
                _orthogonalised(root, np.zeros_like(kept[0]), kept[0]),
                *(
                    _orthogonalised(root, before & usable & ~term, term)
                    if usable[term].all()
                    else np.zeros((term.size, term.sum()))
                    for before, usable, term in zip(margins, independent, own, strict=True)
                ),
            ]
        )
        sizes = factor.norms / np.sqrt(factor.total_weight)
        if not (sizes @ np.abs(standardised.to_original @ change)).max() < _MOST_CANCELLATION:
            return None
        transposed = change.T @ standardised.exog.T
        singular = np.linalg.svd(root, compute_uv=False)
        centred = factor.intercept is not None and bool(kept[0, factor.intercept])
        return cls(
            regression=replace(regression.take(rows, regression.freq[rows]), exogs=(transposed.T,)),
            transposed=transposed,
            gram=transposed @ transposed.T,
            starts=kept.sum() + np.append(0, own.sum(axis=1).cumsum()),
            sure_widths=(own & ~factor.entangled(centred)).sum(axis=1),
            bounds_nothing=flags_without_a_bound(factor),
            tilt=float(np.finfo(float).eps / singular[singular > RANK_TOLERANCE].min(initial=1)),
            least_llf=float(np.nan_to_num(regression.maximize(masks=kept).llf[0])),
        )

    def raised(self, llf: FloatArray) -> FloatArray:
        """Add to an llf on these columns what their `tilt` may have taken from it.

        That is about the tilt times the lengths of the residuals and of the fitted values, whose squares are
        at most the deviances of the model and of the kept terms.
        """
        return np.asarray(llf + 4 * self.tilt * np.sqrt(np.abs(llf * np.minimum(llf, self.least_llf))))

    def masks(self, terms: BoolArray) -> BoolArray:
        """Turn masks of the free terms into masks of columns."""
        with_kept = np.column_stack([np.ones(len(terms), dtype=bool), terms])
        return np.repeat(with_kept, np.diff(self.starts, prepend=0), axis=1)

    def least_rank(self, taken: BoolArray) -> FloatArray:
        """Return a lower bound on what the taken terms add to the rank of the kept ones."""
        no_rows, no_prices = np.empty((len(taken), 0)), np.zeros((len(taken), 3))
        found, _ = self.relax_weighted(
            taken, taken & False, no_prices, no_rows, no_rows, no_rows > 0, no_rows, no_rows
        )
        return found.least_rank

    def relax_weighted(
        self,
        taken: BoolArray,
        free: BoolArray,
        pricing: FloatArray,
        weights: FloatArray,
        residuals: FloatArray,
        counted: BoolArray,
        coefficients: FloatArray,
        dual_vectors: FloatArray,
    ) -> tuple[WeightedResults, FloatArray]:
        """Run the kernel of that name, which is imported and compiled only now. Also return the moves."""
        from aicext.search.exact.linear.kernel.weighted import relax_weighted

        by_node, by_term = np.full((len(taken), 2), np.nan), np.zeros((*taken.shape, 7))
        moves = np.zeros((len(taken), 2, weights.shape[1]))
        # Masks with another layout in memory would be compiled anew.
        relax_weighted(
            self.transposed,
            self.gram,
            self.starts,
            np.ascontiguousarray(taken),
            np.ascontiguousarray(free),
            weights,
            residuals,
            counted,
            pricing,
            coefficients,
            dual_vectors,
            by_node,
            by_term,
            moves,
        )
        return WeightedResults(*by_node.T, *by_term.transpose(2, 0, 1)), moves


def _orthogonalised(root: FloatArray, before: BoolArray, columns: BoolArray) -> FloatArray:
    """Return the combinations that make `columns` orthonormal, and orthogonal to those `before`."""
    order = np.append(np.flatnonzero(before), np.flatnonzero(columns))
    change = np.zeros((columns.size, columns.sum()))
    change[order] = solve_triangular(triangle(root[:, order]), np.eye(order.size)[:, before.sum() :])
    return change
