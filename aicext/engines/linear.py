"""The engine for Gaussian linear models, which reads the rows once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from aicext._parallel import one_blas_thread
from aicext._status import Status
from aicext._types import BoolArray, FloatArray, Result
from aicext.design import Rows
from aicext.engines.linear_rss import row_sums
from aicext.engines.linear_squares import LeastSquares
from aicext.engines.protocol import Engine, Estimates, Scores
from aicext.engines.reduced import ReducedResults
from aicext.engines.subject import ModelSpec
from aicext.families.gaussian import profile_llf
from aicext.models import GaussianModel, LinearRegressionModel

# For each class, its row-aligned keywords and what they are to least squares.
_ROLES: dict[type, dict[str, str]] = {
    LinearRegressionModel: {"weights": "precision"},
    GaussianModel: {},
    OLS: {},
    WLS: {"weights": "precision"},
    GLM: {"var_weights": "precision", "freq_weights": "freq", "offset": "offset"},
}
_CELLS_PER_BATCH = 1 << 22


class LinearEngine(Engine):
    """Weighted least squares for any subsets of a design, from one triangular factor of [X y]."""

    batch = 1 << 16

    @staticmethod
    def serves(spec: ModelSpec) -> bool:
        """Tell whether `spec` asks for a Gaussian linear model with nothing fixed."""
        return (
            spec.model in _ROLES
            and (spec.family is None or (spec.model is GLM and _is_linear(spec.family)))
            and not spec.model_kwargs
            and spec.aligned.keys() <= _ROLES[spec.model].keys()
        )

    @cached_property
    def squares(self) -> LeastSquares:
        """The rows, reduced in one pass."""
        reduce_rows = partial(_reduce, self.subject.response, self._keys)
        with one_blas_thread():
            return self.subject.design.reduce(reduce_rows, LeastSquares.merge)

    @property
    def nobs(self) -> float:
        """The sum of the frequency weights."""
        return self.squares.nobs

    @one_blas_thread()
    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        squares, design = self.squares_of(counts, endog), self.subject.design
        llf, k = np.empty(len(masks)), np.empty(len(masks), dtype=np.intp)
        status = np.empty(len(masks), dtype=np.uint8)
        step = max(_CELLS_PER_BATCH // squares.factor.mean.size, 1)
        for start in range(0, len(masks), step):
            rows = slice(start, start + step)
            held = design.column_masks(masks[rows])
            kept = squares.exog.independent(held)
            rss, rank = squares.rss(kept), row_sums(kept)
            perfect = squares.perfect(rss, rank)
            llf[rows] = profile_llf(np.where(perfect, np.nan, rss), squares.nobs, squares.log_weights)
            k[rows] = rank + 1
            status[rows] = Status.ALIASED * (rank < row_sums(held)) | Status.PERFECT_FIT * perfect
        return Scores(llf, k, status)

    @one_blas_thread()
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        squares, design = self.squares_of(counts, None), self.subject.design
        held = design.column_masks(masks)
        kept = squares.exog.independent(held)
        rss, params, cov = squares.solve(kept)
        rank = row_sums(kept)
        perfect = squares.perfect(rss, rank)
        df_resid = squares.nobs - rank.astype(np.float64)
        params[perfect] = rss[perfect] = df_resid[perfect] = np.nan
        dispersion = rss / (squares.nobs if self.subject.spec.model is GaussianModel else df_resid)
        cov *= dispersion[:, None, None]
        return Estimates(tuple(design.column_names), params, held, held & ~kept, cov, df_resid, dispersion)

    def result(self, mask: BoolArray) -> Result:
        return super().result(mask) if self.subject.design.in_memory else ReducedResults(self, mask)

    @cached_property
    def _keys(self) -> dict[str, str]:
        """The design's key for each of the offset, precision and frequency weights that is given."""
        spec = self.subject.spec
        return {role: spec.aligned[word] for word, role in _ROLES[spec.model].items() if word in spec.aligned}

    def squares_of(self, counts: FloatArray | None, endog: FloatArray | None) -> LeastSquares:
        """Reduce a resample or a simulated response; with neither, return `squares`."""
        if counts is None and endog is None:
            return self.squares
        design = self.subject.design
        aligned = {role: design.aligned(key) for role, key in self._keys.items()}
        if counts is not None:
            aligned["freq"] = counts
        response = design.endog(self.subject.response) if endog is None else endog
        return LeastSquares.of(design.exog(), response, **aligned)


def _is_linear(family: Any) -> bool:
    gaussian = type(family) is families.Gaussian
    return gaussian and isinstance(family.link, families.links.Power) and family.link.power == 1


def _reduce(response: int, keys: Mapping[str, str], rows: Rows) -> LeastSquares:
    aligned = {role: rows.aligned(key) for role, key in keys.items()}
    return LeastSquares.of(rows.exog, rows.endog(response), **aligned)
