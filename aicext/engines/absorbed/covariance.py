"""The covariances of a regression on dummies, without the dummies.

Take as parameters the slopes β, and the effects m in a regression of the response on the dummies D alone.
With one factor those are its means by level. A prediction, a contrast or the coefficient of a dummy is then
a'm + d'β, where d is made of centred columns. The information has no entries between m and β, and that of m
is D'WD, with the inverse G.

So in a sandwich a unit moves β by u = (X'WX)⁻¹X'We, and m by Gs with s = D'We, both summed over its own rows.
With those as the rows of U and of the sparse S, the variance is |SGa + Ud|² times a small-sample factor.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from aicext._utils.blocks import blocks
from aicext._utils.dummies import indicators
from aicext._utils.matrices import triangle
from aicext._utils.types import BoolArray, FloatArray, IntArray, Sparse
from aicext.engines.absorbed.equations import EffectEquations
from aicext.engines.clusters import cluster_codes
from aicext.engines.protocol import Estimates
from aicext.engines.spec import ModelSpec
from aicext.errors import AicextError
from aicext.families.adapter import LeastSquaresRules
from aicext.mle.sandwich import cluster_correction

if TYPE_CHECKING:
    from aicext.engines.absorbed.engine import AbsorbedEngine

_CELLS_PER_BLOCK = 1 << 22
_MOST_PRODUCTS = 4_000_000_000


def has_covariance(spec: ModelSpec, rules: LeastSquaresRules) -> bool:
    """Tell whether the covariance that `spec` asks for is one of those here."""
    kind, keywords = _cov_type(spec), {*(spec.fit_kwargs.get("cov_kwds") or ()), *spec.cov_aligned}
    if "scale" in spec.fit_kwargs:
        return False
    # The classes that have no t tests have their own meanings for the named types, and no leverage.
    is_named = keywords == {"groups"} if kind == "CLUSTER" else kind in ("HC0", "HC1", "HC2", "HC3")
    return kind == "NONROBUST" or (rules.use_t and is_named)


def _cov_type(spec: ModelSpec) -> str:
    return str(spec.fit_kwargs.get("cov_type", "nonrobust")).upper()


@dataclass(frozen=True)
class LevelCovariance:
    """The covariance of the effects m, with each other and with the slopes.

    Attributes
    ----------
    equations : EffectEquations
    dispersion : float
        What multiplies G in a model-based covariance; 0 in a sandwich.
    roots : sequence of (float, sparse matrix)
        The meat of a sandwich is the sum of sign × S'S over these.
    with_slopes : ndarray, shape (levels, columns)
        S'U, which G turns into the covariance of m with the slopes.
    """

    equations: EffectEquations
    dispersion: float
    roots: list[tuple[float, Sparse]]
    with_slopes: FloatArray

    def added_variance(self, by_level: Sparse, by_slope: FloatArray) -> FloatArray:
        """Return what the variance of a'm + d'β has beyond that of d'β, for each row a and d of these."""
        added, entries = np.zeros(len(by_slope)), sum(root.nnz for _, root in self.roots)
        if not self.roots:
            return self.dispersion * self.equations.products(by_level) if self.dispersion else added
        if self.equations.levels.several and added.size * entries > _MOST_PRODUCTS:
            raise AicextError(
                "With several absorbed factors, the robust error of each prediction takes a pass over the "
                f"data, so the limit here is {max(_MOST_PRODUCTS // entries, 1):,} rows. Ask for fewer at a "
                "time, or for predict(), which has no errors and no limit."
            )
        for rows, solved in self.equations.solved(by_level):
            added[rows] = 2 * np.vecdot(solved @ self.with_slopes, by_slope[rows])
            added[rows] += sum(sign * _squared_norms(root, solved) for sign, root in self.roots)
        return added


def _squared_norms(root: Sparse, vectors: Sparse) -> FloatArray:
    """Return |Sv|² for each row v."""
    # A row with one entry needs only the diagonal of S'S. The others are multiplied out, in batches.
    entries, norms = vectors != 0, vectors**2 @ (root**2).sum(axis=0)
    several = np.flatnonzero(entries.sum(axis=1) > 1)
    work = np.cumsum(entries[several] @ (root != 0).sum(axis=0))
    for rows in np.split(several, np.flatnonzero(np.diff(work // _CELLS_PER_BLOCK)) + 1):
        norms[rows] = ((vectors[rows] @ root.T) ** 2).sum(axis=1)
    return np.asarray(norms)


@dataclass(frozen=True)
class _Units:
    """One *way* to divide the rows into independent units, as in two-way clustering.

    `codes` is None for the rows themselves. A covariance is the sum of each way's sandwich times its `sign`.
    """

    codes: IntArray | None
    sign: float = 1.0


class AbsorbedCovariances:
    """The covariances of one engine's candidates."""

    def __init__(self, engine: AbsorbedEngine) -> None:
        self._engine, self._kind, self._means = engine, _cov_type(engine.spec), engine.level_means()

    def robust(self, estimates: Estimates) -> Estimates:
        """Return model-based estimates with the robust covariance of their slopes in its place."""
        cov = np.zeros_like(estimates.cov)
        for model, _, factor, totals, bread in self._sandwiches(estimates):
            moves = (totals @ self._rows[0])[:, :-1] @ bread
            cov[model] += factor * moves.T @ moves
        fewest = min((way.codes.max() for way in self._ways if way.codes is not None), default=np.inf)
        return replace(estimates, cov=cov, df_resid=np.minimum(estimates.df_resid, fewest))

    def of_levels(self, masks: BoolArray, weights: FloatArray) -> LevelCovariance:
        """Return the weighted sum of the covariances of some candidates."""
        engine, levels, width = self._engine, self._engine.levels, len(self._means.origin)
        dispersion, with_slopes = 0.0, np.zeros((sum(levels.counts), width - 1))
        # A weighted sum of squares of linear functions of the residuals needs no more terms than there are
        # columns, however many models there are. These are the combinations of [X y] that give the terms.
        combinations = {place: np.zeros((0, width)) for place in range(len(self._ways))}
        by_row = np.zeros(engine.n_rows)
        for batch in blocks(len(masks), _CELLS_PER_BLOCK // width**2):
            estimates, shares = engine.estimates(masks[batch]), weights[batch]
            if not engine.robust:
                dispersion += float(shares @ estimates.dispersion)
            elif not all(map(self._hold_whole_levels, self._ways)):
                for model, place, factor, totals, bread in self._sandwiches(estimates):
                    by_level, weight = totals @ self._dummies, shares[model] * factor
                    with_slopes += weight * (by_level.T @ (totals @ self._rows[0]))[:, :-1] @ bread
                    if self._ways[place].codes is None:
                        by_row += weight * totals.diagonal() ** 2
                    else:
                        own = np.sqrt(abs(weight)) * np.append(-estimates.params[model], 1.0)
                        combinations[place] = triangle(np.vstack([combinations[place], own]))
        roots = [
            (way.sign, sparse.vstack([self._by_level(way, each) for each in own], format="csr"))
            for way, own in zip(
                self._ways, (each[each.any(axis=1)] for each in combinations.values()), strict=True
            )
            if len(own)
        ]
        if by_row.any():
            # With one factor no row has two dummies, so the meat is diagonal.
            of_one = sparse.diags_array(np.sqrt(by_row @ self._dummies), format="csr")
            roots.append((1.0, levels.dummies(np.sqrt(by_row)) if levels.several else of_one))
        return LevelCovariance(self._means.equations, dispersion, roots, with_slopes)

    def of_log_scale(self, estimates: Estimates) -> float:
        """Return the variance of the log of one fit's maximum-likelihood standard deviation."""
        nobs, df_resid = self._engine.nobs, estimates.df_resid[0]
        if not self._engine.robust:
            return 1 / (2 * nobs)
        centred, precision, freq = self._rows
        squares = precision * (centred @ np.append(-estimates.params[0], 1.0)) ** 2
        by_row = (squares / np.average(squares, weights=freq) - 1) / (2 * nobs)
        moves = ((way, self._totals(way, by_row).sum(axis=1)) for way in self._ways)
        return float(sum(self._factor(way, df_resid) * (own @ own) for way, own in moves))

    @cached_property
    def _ways(self) -> list[_Units]:
        """The ways whose sandwiches add up to the covariance; none if it is model-based."""
        engine = self._engine
        if self._kind != "CLUSTER":
            return [_Units(engine.clusters)] * engine.robust
        groups = pd.DataFrame(engine.fit_kwargs()["cov_kwds"]["groups"])
        ways = [cluster_codes(values) for _, values in groups.items()]
        if len(ways) == 1:
            return [_Units(ways[0])]
        # Pairs of rows that share both clusters would count twice (Cameron, Gelbach and Miller, 2011).
        first, second = ways
        return [
            _Units(first),
            _Units(second),
            _Units(cluster_codes(first * (second.max() + 1) + second), -1.0),
        ]

    def _hold_whole_levels(self, way: _Units) -> bool:
        """Tell whether each level lies in one unit, which then cannot move m: its residuals sum to 0."""
        levels = self._engine.levels
        return way.codes is not None and bool(levels.nested_in(way.codes).all())

    @cached_property
    def _rows(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The centred [X y], and each row's precision and frequency."""
        matrix, precision, freq = self._engine.rows()
        return np.ascontiguousarray(self._means.centre(matrix)), precision, freq

    @cached_property
    def _dummies(self) -> Sparse:
        return self._engine.levels.dummies()

    def _by_level(self, way: _Units, combination: FloatArray) -> Sparse:
        """Return S for the residuals that a combination of the columns gives."""
        centred, precision, _ = self._rows
        return sparse.csr_array(self._totals(way, precision * (centred @ combination)) @ self._dummies)

    def _totals(self, way: _Units, scores: FloatArray) -> Sparse:
        """Return the matrix that sums any values, times each row's score, within the units."""
        freq = self._rows[2]
        if way.codes is None:
            return indicators(np.arange(freq.size), freq.size, scores * np.sqrt(freq))
        return indicators(way.codes, way.codes.max() + 1, scores * freq).T

    def _factor(self, way: _Units, df_resid: float) -> float:
        """Return the small-sample factor, with the sign of the way."""
        nobs = self._engine.nobs
        if way.codes is None:
            return nobs / df_resid if self._kind == "HC1" else 1.0
        return way.sign * float(
            cluster_correction(way.codes, nobs, nobs - df_resid, sampled=self._engine.sampled)
        )

    def _sandwiches(self, estimates: Estimates) -> Iterator[tuple[int, int, float, Sparse, FloatArray]]:
        """Yield the places of each model and way, with the factor, the `_totals` of We, and (X'WX)⁻¹."""
        centred, precision, _ = self._rows
        for model in np.flatnonzero(~np.isnan(estimates.df_resid)).tolist():
            bread = estimates.cov[model] / estimates.dispersion[model]
            scores = precision * (centred @ np.append(-estimates.params[model], 1.0))
            if self._kind in ("HC2", "HC3"):
                scores /= self._one_less_leverage(bread) ** (0.5 if self._kind == "HC2" else 1)
            for place, way in enumerate(self._ways):
                yield (
                    model,
                    place,
                    self._factor(way, estimates.df_resid[model]),
                    self._totals(way, scores),
                    bread,
                )

    def _one_less_leverage(self, bread: FloatArray) -> FloatArray:
        centred, precision, _ = self._rows
        of_slopes = np.vecdot(centred[:, :-1] @ bread, centred[:, :-1])
        remaining = 1 - precision * (of_slopes + self._means.equations.variances)
        if exact := np.count_nonzero(remaining < 1e-9):
            raise AicextError(
                f"{self._kind} divides by 1 − leverage, which is 0 for {exact} of the rows "
                "(such as the only row of a level). Use cov_type='HC1', or remove those rows."
            )
        return np.asarray(remaining)
