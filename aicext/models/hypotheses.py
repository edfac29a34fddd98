"""Tests of linear hypotheses that do not depend on the units of the columns."""

import copy
from typing import Any

import numpy as np
from statsmodels.base.model import GenericLikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults

from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray
from aicext.design import linear_constraints
from aicext.errors import AicextError, listing
from aicext.models.parameters import Parameters


class WaldTests(GenericLikelihoodModelResults):  # type: ignore[misc]
    """statsmodels' tests, for results that know their estimates and covariance in conditioned coordinates."""

    _parameters: Parameters
    _conditioned_params: FloatArray
    _conditioned_cov: FloatArray

    @property
    def _jacobian(self) -> FloatArray:
        return self._parameters.jacobian(self._conditioned_params)

    def _constraints(self, r_matrix: Any) -> tuple[FloatArray, FloatArray]:
        """Read hypotheses. As for ``sm.OLS``, a matrix may leave out the columns of the scale and shapes."""
        matrix, *given = r_matrix if isinstance(r_matrix, tuple) else (r_matrix,)
        if self.model.k_extra and np.asarray(matrix).dtype.kind in "biuf":
            matrix = np.atleast_2d(matrix)
            if matrix.shape[1] == self._parameters.n_coefficients:
                padded = np.pad(matrix, [(0, 0), (0, self.model.k_extra)])
                r_matrix = (padded, *(given or [np.zeros(len(matrix))]))
        matrix, targets = linear_constraints(r_matrix, self.model.exog_names)
        self._refuse(matrix.any(axis=0) & np.isinf(self.params), "it is infinite")
        return matrix, targets

    def _refuse(self, untestable: BoolArray, reason: str) -> None:
        if untestable.any():
            raise AicextError(
                f"{listing(np.array(self.model.exog_names)[untestable])} has no estimate to test, since "
                f"{reason}. Leave it out of the hypothesis."
            )

    def _finite(self) -> Any:
        """Return a copy with 0 for an infinite shape, which as 0 × inf would spoil every hypothesis."""
        results = copy.copy(self)
        results.params = np.where(np.isinf(self.params), 0.0, self.params)
        return results

    def t_test(self, r_matrix: Any, cov_p: FloatArray | None = None, use_t: bool | None = None) -> Any:
        """Test linear hypotheses one by one, as in statsmodels."""
        matrix, targets = self._constraints(r_matrix)
        estimated = np.asarray(self._jacobian.any(axis=1))
        self._refuse(matrix.any(axis=0) & ~estimated, "its column depends on earlier ones")
        return super(WaldTests, self._finite()).t_test((matrix, targets), cov_p, use_t)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: FloatArray | None = None,
        invcov: FloatArray | None = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool | None = True,
    ) -> Any:
        """Test linear hypotheses jointly, as in statsmodels, but whatever the units of the columns.

        Aliased coefficients add no degree of freedom. The statistic is always a scalar.
        """
        matrix, targets = self._constraints(r_matrix)
        if cov_p is not None or invcov is not None:
            test = super(WaldTests, self._finite()).wald_test
            return test((matrix, targets), cov_p, invcov, use_f, df_constraints, scalar=True)
        statistic, rank = self._wald(matrix, targets)
        df = rank if df_constraints is None else df_constraints
        if self.use_t if use_f is None else use_f:
            df_resid = getattr(self, "df_resid_inference", self.df_resid)
            return ContrastResults(F=statistic / max(df, 1), df_denom=df_resid, df_num=df)
        return ContrastResults(
            chi2=statistic, df_denom=df, statistic=statistic, distribution="chi2", distargs=(df,)
        )

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: list[tuple[str, FloatArray]] | None = None,
        combine_terms: list[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test each term of the formula, in all equations at once. The keywords are statsmodels'."""
        model, test = self.model, super().wald_test_terms
        if not model._width:
            raise AicextError("The model has no coefficients, so it has no terms to test.")
        if self._parameters.n_equations == 1 or not hasattr(model, "formula"):
            tests = test(skip_single, extra_constraints, combine_terms, scalar)
        else:
            # statsmodels finds each term's columns, but in the first equation only.
            first, every = test(False, None, combine_terms, scalar).temp, np.eye(self._parameters.n_equations)
            constraints = [(name, np.kron(every, matrix[:, : model._width])) for name, matrix in first]
            constraints += extra_constraints or []
            tests = test(True, constraints, None, scalar)
            tests.table, tests.temp = tests.table[-len(constraints) :], constraints
        # statsmodels 0.14 would count aliased columns too.
        ranks = [self._wald(*self._constraints(matrix))[1] for _, matrix in tests.temp]
        tests.table = tests.table.assign(df_constraint=ranks)
        return tests

    def _wald(self, matrix: FloatArray, targets: FloatArray) -> tuple[float, int]:
        gaps = matrix @ self._finite().params - targets
        return wald_statistic(matrix @ self._jacobian, gaps, self._conditioned_cov)


def wald_statistic(contrasts: FloatArray, gaps: FloatArray, cov: FloatArray) -> tuple[float, int]:
    """Return the Wald statistic (NaN if nothing can be tested) and its rank, in whatever units.

    `contrasts` apply to well-conditioned parameters of covariance `cov`, and miss their targets by `gaps`.
    """
    errors = np.sqrt(abs(cov.diagonal()))
    errors[errors == 0] = 1.0
    lengths = np.linalg.norm(contrasts * errors, axis=1)
    testable = lengths > 0
    # Orthonormal contrasts, so that only a singular covariance, as from few clusters, can lower the rank.
    left, singular, right = np.linalg.svd(
        contrasts[testable] * errors / lengths[testable, None], full_matrices=False
    )
    kept = singular > RANK_TOLERANCE
    effects, right = (
        (gaps[testable] / lengths[testable]) @ left[:, kept] / singular[kept],
        right[kept] / errors,
    )
    solution, _, rank, _ = np.linalg.lstsq(right @ cov @ right.T, effects, rcond=1e-12)
    return float(effects @ solution) if rank else np.nan, int(rank)
