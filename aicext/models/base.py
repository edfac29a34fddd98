"""What the four models share: data, derivatives, formulas and the course of a fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, Result
from aicext.errors import AicextError, listing
from aicext.families.adapter.weights import record_sampling_weights, sampling_weights
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status
from aicext.models import formulas
from aicext.models.covariance import known_type
from aicext.models.inputs import Inputs, as_numbers, new_exog
from aicext.models.optimizers import check_options, optimize
from aicext.models.results import RowwiseResults, RowwiseResultsWrapper


@dataclass(frozen=True)
class Peak:
    """A maximum in conditioned coordinates: coefficients of orthogonal columns, then the log of a scale."""

    params: FloatArray
    llf: float
    status: np.uint8 = Status.OK


class RowwiseModel(GenericLikelihoodModel, ABC):  # type: ignore[misc]
    """A likelihood of independent rows, whose distribution depends linearly on `exog`.

    Attributes
    ----------
    k : int
        The number of estimated parameters.
    nobs : float
        The rows used, or the sum of their frequency weights.
    column_names : list of str
        The columns of `exog`. As in statsmodels, `exog_names` names every entry of `params`.
    aliased : tuple of str
        The columns that depend on earlier ones, and so have no coefficient of their own.
    """

    results_class: ClassVar[type[RowwiseResults]]
    _weights_keyword: ClassVar[str | None] = None
    # How many predictors have a coefficient for each column, and whether a scale follows them.
    _equations = 1
    _free_scale = False

    def __init__(self, inputs: Inputs, endog: FloatArray, *, intercept_only: bool, fixed: str | None) -> None:
        """`fixed` names the keyword, if any, that takes the place of all coefficients."""
        labels = inputs.rows.labels
        self.column_names = inputs.columns or _default_names(inputs.exog)
        self._by_name, self._intercept_only = inputs.columns is not None, intercept_only
        self._rows, self._row_weights = inputs.rows, inputs.weights
        if fixed and (inputs.exog.shape[1] > 1 or (inputs.exog != inputs.exog[:1]).any()):
            raise AicextError(
                f"{fixed} is fixed, which leaves the columns {listing(self.column_names)} nothing "
                f"to explain. Leave out {fixed}, or the regressors."
            )
        self._width = 0 if fixed else inputs.exog.shape[1]
        super().__init__(
            endog if labels is None else pd.Series(endog, labels, name=inputs.name, copy=False),
            inputs.exog
            if labels is None
            else pd.DataFrame(inputs.exog, labels, self.column_names, copy=False),
            hasconst=False,
        )
        self.data.ynames, self.data.xnames = inputs.name, self._parameter_names()
        self.nparams, self.k_extra = len(self.data.xnames), int(self._free_scale)
        self._init_keys: list[str] = []
        self._data_attr += ["_row_weights", "_rows"]
        self._count()

    def initialize(self) -> None:
        """Do nothing: statsmodels would find the rank here, slowly and by another rule."""

    def _count(self) -> None:
        factor = self._factorise()
        self._basis = factor.basis
        rank = self._basis.kept.size
        self.nobs = float(len(self.endog) if self._freq is None else self._freq.sum())
        if abs(self.nobs - round(self.nobs)) < 1e-9 * self.nobs:
            # Sampling weights add up to the number of rows, but for rounding.
            self.nobs = float(round(self.nobs))
        self.k = rank * self._equations + self.k_extra
        self.k_constant = self.data.k_constant = int(_spans_constant(factor))
        self.data.const_idx = factor.intercept
        self.df_model = float((rank - self.k_constant) * self._equations)
        self.df_resid = self.nobs - self.k
        dropped = sorted(set(range(self._width)).difference(self._basis.kept.tolist()))
        self.aliased = tuple(self.column_names[j] for j in dropped)

    def _sample_with(self, weights: FloatArray) -> None:
        """Give a model that has not been fitted its sampling weights."""
        record_sampling_weights(self, weights)
        extra = self.df_resid - (self.nobs - self.k)
        self._count()
        self.df_resid += extra

    @property
    def _freq(self) -> FloatArray | None:
        """What each row's log likelihood is multiplied by: its frequency or its sampling weight."""
        counted = self._weights_keyword == "freq_weights" and self._row_weights is not None
        return self._row_weights if counted else sampling_weights(self)

    @property
    def _mass(self) -> FloatArray | None:
        """The product of each row's weights, of whatever kinds."""
        sampling = sampling_weights(self)
        if sampling is None or self._row_weights is None:
            return self._row_weights if sampling is None else sampling
        return np.asarray(self._row_weights * sampling)

    def _factorise(self) -> QRFactor:
        """Return the factor of the columns that have coefficients."""
        return QRFactor.of(self.exog[:, : self._width], self._mass)

    @abstractmethod
    def _parameter_names(self) -> list[str]: ...

    @abstractmethod
    def _regression(self, columns: FloatArray) -> Regression:
        """Return the likelihood with these columns in the place of `exog`."""

    @abstractmethod
    def _maximize(self, start: FloatArray | None) -> Peak:
        """Return the maximum, or raise `FitError`. `start` is only a hint."""

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, subset: Any = None, *, eval_env: Any = 0, **keywords: Any
    ) -> Self:
        """Create the model from a formula, on the rows that have no missing value.

        Parameters
        ----------
        formula : str
            A patsy formula, in which ``.`` stands for every other column.
        data : DataFrame or dict of arrays
            A pandas or Polars frame.
        subset : array_like, optional
            Row labels, or a Boolean mask, of the rows to use.
        eval_env : int or EvalEnvironment, default 0
            Where the formula's other names are looked up, as in patsy.
        **keywords
            The keywords of the class. Weights are a column name or one value per row of `data`.
        """
        return formulas.build(cls, formula, data, subset, eval_env, keywords)

    def regression(self) -> Regression | None:
        """Return the likelihood on arrays, whose parameters are `params` with the log of the scale.

        It is None where fixed values take the place of the coefficients, since no other columns could enter.
        """
        return self._likelihood if self._width == self.exog.shape[1] else None

    @cached_property
    def _likelihood(self) -> Regression:
        return self._regression(self.exog[:, : self._width])

    @cached_property
    def _conditioned(self) -> Regression:
        return self._regression(self._basis.apply(self.exog[:, : self._width]))

    def _checked(self, params: ArrayLike) -> FloatArray:
        values = as_numbers(params, "params")
        if values.shape != (self.nparams,):
            raise AicextError(
                f"The model has {self.nparams} parameters ({listing(self.exog_names)}), "
                f"but values of shape {values.shape} were given."
            )
        return values

    def _unbounded(self, params: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return `params` with the log of the scale, and the derivative of that change."""
        values, slope = self._checked(params), np.ones(self.nparams)
        if self._free_scale:
            if not values[-1] > 0:
                raise AicextError(
                    f"The last parameter is the scale, which must be positive, not {values[-1]}."
                )
            values[-1], slope[-1] = np.log(values[-1]), 1 / values[-1]
        return values, slope

    def loglikeobs(self, params: ArrayLike) -> FloatArray:
        """Return each row's log likelihood, times its frequency weight."""
        regression = self._likelihood
        return regression.loglikeobs(self._unbounded(params)[0]) * regression.freq

    def nloglikeobs(self, params: ArrayLike) -> FloatArray:
        """Return the negative of `loglikeobs`."""
        return -self.loglikeobs(params)

    def score_obs(self, params: ArrayLike) -> FloatArray:
        """Return the gradient of each entry of `loglikeobs`, shape (n, parameters)."""
        regression, (values, slope) = self._likelihood, self._unbounded(params)
        return np.asarray(regression.score_obs(values) * regression.freq[:, None] * slope)

    def score(self, params: ArrayLike) -> FloatArray:
        """Return the gradient of the log likelihood."""
        return np.asarray(self.score_obs(params).sum(axis=0))

    def hessian(self, params: ArrayLike) -> FloatArray:
        """Return the observed Hessian of the log likelihood, over all of `params`."""
        values, slope = self._unbounded(params)
        hessian = self._likelihood.hessian(values) * np.outer(slope, slope)
        if self._free_scale:
            hessian[-1, -1] -= self.score(params)[-1] * slope[-1]
        return hessian

    def information(self, params: ArrayLike) -> FloatArray:
        """Return the observed information, the negative of `hessian`."""
        return -self.hessian(params)

    def _inverse_information(self, peak: FloatArray) -> FloatArray:
        """Return the model-based covariance in conditioned coordinates."""
        information = -self._conditioned.hessian(peak)
        units = np.outer(self._units(peak), self._units(peak))
        return np.asarray(np.linalg.pinv(information * units, rtol=0, hermitian=True) * units)

    def _units(self, peak: FloatArray) -> FloatArray:
        """Return the natural size of a change in each conditioned parameter."""
        return np.ones(self.k)

    def _leverage(self) -> FloatArray:
        raise AicextError(
            f"HC2 and HC3 need the leverages of least squares, which a {type(self).__name__} lacks. "
            "Use cov_type='HC0' or 'HC1'."
        )

    def _original(self, conditioned: FloatArray) -> FloatArray:
        """Turn conditioned parameters into `params`."""
        params = self._jacobian(conditioned) @ conditioned
        if self._free_scale:
            params[-1] = np.exp(conditioned[-1])
        return params

    def _jacobian(self, conditioned: FloatArray) -> FloatArray:
        """Return the derivative of `params` by the conditioned parameters."""
        jacobian, block = np.zeros((self.nparams, self.k)), self._basis.to_original
        width, rank = block.shape
        for i in range(self._equations):
            jacobian[i * width : (i + 1) * width, i * rank : (i + 1) * rank] = block
        if self._free_scale:
            jacobian[-1, -1] = np.exp(conditioned[-1])
        return jacobian

    def _condition(self, params: ArrayLike) -> FloatArray:
        """Invert `_original`."""
        values = self._unbounded(params)[0]
        if not np.isfinite(values).all():
            raise AicextError("start_params must be finite.")
        size = self._width * self._equations
        predictors = self.exog[:, : self._width] @ values[:size].reshape(self._equations, self._width).T
        coefficients = np.linalg.lstsq(self._conditioned.exogs[0], predictors)[0]
        return np.concatenate([coefficients.T.ravel(), values[size:]])

    def _new_columns(self, exog: Any) -> FloatArray:
        """Return the columns that have coefficients, for new rows or, with None, the fitted ones."""
        if exog is None:
            return np.asarray(self.exog[:, : self._width])
        if self._intercept_only or not self._width:
            return np.ones((len(exog), self._width))
        return new_exog(exog, self.column_names, self._by_name)

    def fit(
        self,
        start_params: ArrayLike | None = None,
        method: str | None = None,
        maxiter: int = 500,
        full_output: bool = True,
        disp: bool = False,
        callback: Callable[[FloatArray], object] | None = None,
        retall: bool = False,
        *,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        **options: Any,
    ) -> Result:
        """Maximise the likelihood.

        Parameters
        ----------
        start_params : array_like, optional
            A place to start, in the order of `params`. The result is the maximum wherever it is.
        method : str, optional
            One of statsmodels' optimisers: "newton", "nm", "bfgs", "lbfgs", "powell", "cg", "ncg",
            "basinhopping" or "minimize". It runs on orthogonal columns and the log of the scale, and the
            model's own method, which is the default, finishes from where it stops.
        maxiter, disp, callback, retall
            As in statsmodels, for `method`. `callback` and ``mle_retvals["allvecs"]`` see `params`.
        full_output : bool
            Has no effect: `mle_retvals` is always there.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}
            HC2 and HC3 are for the Gaussian models only.
        cov_kwds : dict, optional
            For "cluster": `groups` (one or two columns), `use_correction`, `df_correction`.
            For "HAC": `maxlags`, `kernel`, `use_correction`.
        use_t : bool, optional
            Whether tests use Student's t. By default only a nonrobust linear regression does.
        **options
            Tolerances of `method`, such as `gtol`. Any other keyword is an error.

        Returns
        -------
        RowwiseResults

        Raises
        ------
        FitError
            If the likelihood has no maximum.
        """
        check_options(method, options)
        cov_type = known_type(cov_type, cov_kwds or {})
        start = None if start_params is None else self._condition(start_params)
        peak, report, path = self._maximize(start), dict[str, Any](), []

        def visit(conditioned: FloatArray) -> None:
            path.append(self._original(conditioned))
            if callback is not None:
                callback(path[-1])

        if method is not None and self.k:
            first = RowFit(self._conditioned, peak.params if start is None else start)
            units = self._units(peak.params)
            end, report = optimize(first, units, method, options, maxiter=maxiter, disp=disp, visit=visit)
            if -report["fopt"] * self.nobs > peak.llf:
                peak = self._maximize(end)
        if self.aliased:
            peak = replace(peak, status=peak.status | Status.ALIASED)
        results = self.results_class(self, peak, cov_type, cov_kwds or {}, use_t)
        results.mle_retvals = report | {"converged": True} | ({"allvecs": path} if retall else {})
        results.mle_settings = {
            "optimizer": method,
            "start_params": start_params,
            "maxiter": maxiter,
            **options,
        }
        return RowwiseResultsWrapper(results)


def _default_names(exog: FloatArray) -> list[str]:
    """Name columns as statsmodels does, without its pass over the whole matrix."""
    names = [f"x{j + 1}" for j in range(exog.shape[1])]
    for j in np.flatnonzero((exog[:16] == exog[0]).all(axis=0)):
        if exog[0, j] != 0 and (exog[:, j] == exog[0, j]).all():
            return [*names[:j], "const", *names[j:-1]]
    return names


def _spans_constant(factor: QRFactor) -> bool:
    """Tell whether the columns hold an intercept, if only as the sum of a factor's dummies."""
    if factor.intercept is not None:
        return True
    with_ones = QRFactor(factor.mass, np.append(1.0, factor.mean), np.pad(factor.centred, (1, 0)))
    return bool(with_ones.independent().sum() == factor.basis.kept.size)
