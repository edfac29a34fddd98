"""What the package's own models share: data, derivatives, formulas and the course of a fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, Result
from aicext.design import capture
from aicext.errors import AicextError, FitError, listing
from aicext.families.adapter.covariance import inverse
from aicext.families.adapter.weights import record_sampling_weights, sampling_weights
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status, describe
from aicext.models import formulas
from aicext.models.covariance import known_type
from aicext.models.inputs import Inputs, as_numbers, default_names, new_exog
from aicext.models.optimizers import check_options, optimize
from aicext.models.parameters import Maximum, Parameters, Shape
from aicext.models.results import RowwiseResults, RowwiseResultsWrapper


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

    results_class: type[RowwiseResults]
    _wrapper_class: ClassVar[type] = RowwiseResultsWrapper
    _weights_keyword: ClassVar[str | None] = None

    def __init__(
        self,
        inputs: Inputs,
        endog: FloatArray,
        *,
        n_equations: int = 1,
        shapes: tuple[Shape, ...] = (),
        fixed: str | None = None,
    ) -> None:
        """`n_equations` and `shapes` are as in `Parameters`.

        `fixed` names the keyword, if any, whose value takes the place of all coefficients.
        """
        exog, labels = inputs.exog, inputs.rows.labels
        self.column_names = inputs.columns or default_names(exog)
        self._by_name, self._intercept_only = inputs.columns is not None, inputs.intercept_only
        self._rows, self._row_weights = inputs.rows, inputs.weights
        if fixed and (exog.shape[1] > 1 or (exog != exog[:1]).any()):
            raise AicextError(
                f"{fixed} is fixed, which leaves the columns {listing(self.column_names)} nothing "
                f"to explain. Leave out {fixed}, or the regressors."
            )
        self._fixed = fixed
        # The number of columns that have coefficients.
        self._width = 0 if fixed else exog.shape[1]
        super().__init__(
            endog if labels is None else pd.Series(endog, labels, name=inputs.name, copy=False),
            exog if labels is None else pd.DataFrame(exog, labels, self.column_names, copy=False),
            hasconst=False,
        )
        names = self._coefficient_names()
        for shape in shapes:
            names.append(_unused(shape.name, names))
        self.data.ynames, self.data.xnames = inputs.name, names
        self.nparams, self.k_extra = len(names), len(shapes)
        self._data_attr += ["_row_weights", "_rows"]
        self._count(n_equations, shapes)

    def initialize(self) -> None:
        """Do nothing: statsmodels would find the rank here, slowly and by another rule."""

    def _count(self, n_equations: int, shapes: tuple[Shape, ...]) -> None:
        """Find the rank, and with it k and the degrees of freedom."""
        factor = self._factorise()
        self._parameters = Parameters(factor.basis, n_equations, shapes)
        # Frequencies are whole numbers, and sampling weights add up to the number of rows but for rounding.
        self.nobs = float(len(self.endog) if self._freq is None else round(self._freq.sum()))
        self.k = self._parameters.k
        self.k_constant = self.data.k_constant = int(_spans_constant(factor))
        self.data.const_idx = factor.intercept
        self.df_model = float((self._parameters.rank - self.k_constant) * n_equations)
        self.df_resid = self._residual_df()
        dropped = sorted(set(range(self._width)).difference(factor.basis.kept.tolist()))
        self.aliased = tuple(self.column_names[j] for j in dropped)

    def _residual_df(self) -> float:
        return self.nobs - self.k

    def _set_sampling_weights(self, weights: FloatArray) -> None:
        """Give a model that has not been fitted its sampling weights."""
        record_sampling_weights(self, weights)
        self._count(self._parameters.n_equations, self._parameters.shapes)

    @property
    def _freq(self) -> FloatArray | None:
        """What each row's log likelihood is multiplied by: its frequency or its sampling weight."""
        counted = self._weights_keyword == "freq_weights" and self._row_weights is not None
        return self._row_weights if counted else sampling_weights(self)

    @property
    def _combined_weights(self) -> FloatArray | None:
        """The product of each row's weights, of whatever kinds."""
        sampling = sampling_weights(self)
        if sampling is None or self._row_weights is None:
            return self._row_weights if sampling is None else sampling
        return np.asarray(self._row_weights * sampling)

    def _factorise(self) -> QRFactor:
        """Return the factor of the columns that have coefficients."""
        return QRFactor.of(self.exog[:, : self._width], self._combined_weights)

    def _coefficient_names(self) -> list[str]:
        return self.column_names[: self._width]

    @abstractmethod
    def _regression(self, columns: FloatArray) -> Regression:
        """Return the likelihood with these columns in the place of `exog`."""

    def _maximize(self, start: FloatArray | None) -> Maximum:
        """Return the maximum, or raise `FitError`. `start` is only a hint."""
        maxima = self._conditioned.maximize(start)
        if np.isnan(maxima.llf[0]):
            raise FitError(self._why_no_maximum(maxima.status[0]))
        return Maximum(maxima.params[0], float(maxima.llf[0]), maxima.status[0])

    def _why_no_maximum(self, status: np.uint8) -> str:
        """Return the message of a fit that failed with these flags."""
        return f"The model of {self.endog_names!r} cannot be fitted: {describe(status)}."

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
        model: Self = formulas.build(cls, formula, data, subset, capture(eval_env, 1), keywords)
        return model

    def regression(self) -> Regression | None:
        """Return the likelihood on arrays, which takes the logs of the scale and of any other shape.

        It is None where fixed values take the place of the coefficients, since no other columns could enter.
        """
        return self._likelihood if self._width == self.exog.shape[1] else None

    @cached_property
    def _likelihood(self) -> Regression:
        return self._regression(self.exog[:, : self._width])

    @cached_property
    def _conditioned(self) -> Regression:
        return self._regression(self._parameters.basis.apply(self.exog[:, : self._width]))

    def _checked(self, params: ArrayLike) -> FloatArray:
        values = as_numbers(params, "params")
        if values.shape != (self.nparams,):
            raise AicextError(
                f"The model has {self.nparams} parameters ({listing(self.exog_names)}), "
                f"but values of shape {values.shape} were given."
            )
        return values

    def loglikeobs(self, params: ArrayLike) -> FloatArray:
        """Return each row's log likelihood, times its frequency weight."""
        regression = self._likelihood
        return regression.loglikeobs(self._parameters.for_regression(self._checked(params))) * regression.freq

    def nloglikeobs(self, params: ArrayLike) -> FloatArray:
        """Return the negative of `loglikeobs`."""
        return -self.loglikeobs(params)

    def score_obs(self, params: ArrayLike) -> FloatArray:
        """Return the gradient of each entry of `loglikeobs`, shape (n, parameters)."""
        regression, layout, values = self._likelihood, self._parameters, self._checked(params)
        by_logs = regression.score_obs(layout.for_regression(values))[:, layout.order]
        return np.asarray(by_logs * regression.freq[:, None] * layout.log_derivatives(values))

    def score(self, params: ArrayLike) -> FloatArray:
        """Return the gradient of the log likelihood."""
        return np.asarray(self.score_obs(params).sum(axis=0))

    def hessian(self, params: ArrayLike) -> FloatArray:
        """Return the observed Hessian of the log likelihood, over all of `params`."""
        layout, values = self._parameters, self._checked(params)
        by_logs = self._likelihood.hessian(layout.for_regression(values))[np.ix_(layout.order, layout.order)]
        d1 = layout.log_derivatives(values)
        hessian = by_logs * np.outer(d1, d1)
        if self.k_extra:
            # The chain rule's second term, since the log of a shape s has the second derivative −1 / s².
            shapes = np.arange(layout.n_coefficients, layout.size)
            hessian[shapes, shapes] -= (self.score(values) * d1)[shapes]
        return np.asarray(hessian)

    def information(self, params: ArrayLike) -> FloatArray:
        """Return the observed information, the negative of `hessian`."""
        return -self.hessian(params)

    def _inverse_information(self, conditioned: FloatArray) -> FloatArray:
        """Return the model-based covariance of the conditioned parameters at a maximum."""
        return inverse(-self._conditioned.hessian(conditioned))

    def _units(self, conditioned: FloatArray) -> FloatArray:
        """Return the natural size of a change in each conditioned parameter."""
        return np.ones(self.k)

    def _leverage(self) -> FloatArray:
        raise AicextError(
            f"HC2 and HC3 need the leverages of least squares, which a {type(self).__name__} lacks. "
            "Use cov_type='HC0' or 'HC1'."
        )

    def _condition(self, params: ArrayLike) -> FloatArray:
        """Return the conditioned parameters that give the same predictors as `params`."""
        layout = self._parameters
        values = layout.for_regression(self._checked(params))
        if not np.isfinite(values).all():
            raise AicextError("start_params must be finite.")
        by_equation = values[: layout.n_coefficients].reshape(layout.n_equations, layout.width)
        predictors = self.exog[:, : self._width] @ by_equation.T
        coefficients = np.linalg.lstsq(self._conditioned.exogs[0], predictors)[0]
        return np.append(coefficients.T, values[layout.n_coefficients :])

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
            "basinhopping" or "minimize". It runs on orthogonal columns and the logs of the shapes, and the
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
        # linear_reset in statsmodels 0.14 spells the keyword this way.
        cov_kwds = options.pop("cov_kwargs", cov_kwds)
        check_options(method, options)
        cov_type = known_type(cov_type, cov_kwds or {})
        start = None if start_params is None else self._condition(start_params)
        maximum, report, path = self._maximize(start), dict[str, Any](), []

        def visit(conditioned: FloatArray) -> None:
            path.append(self._parameters.from_conditioned(conditioned))
            if callback is not None:
                callback(path[-1])

        if method is not None and self.k:
            first = RowFit(self._conditioned, maximum.params if start is None else start)
            units = self._units(maximum.params)
            end, report = optimize(first, units, method, options, maxiter=maxiter, disp=disp, visit=visit)
            if -report["fopt"] * self.nobs > maximum.llf:
                maximum = self._maximize(end)
        if self.aliased:
            maximum = replace(maximum, status=maximum.status | Status.ALIASED)
        results = self.results_class(self, maximum, cov_type, cov_kwds or {}, use_t)
        results.mle_retvals = report | {"converged": True} | ({"allvecs": path} if retall else {})
        results.mle_settings = {
            "optimizer": method,
            "start_params": start_params,
            "maxiter": maxiter,
            **options,
        }
        return self._wrapper_class(results)


def _unused(name: str, taken: list[str]) -> str:
    """Add underscores to the name of a shape until no column has it."""
    while name in taken:
        name += "_"
    return name


def _spans_constant(factor: QRFactor) -> bool:
    """Tell whether the columns hold an intercept, if only as the sum of a factor's dummies."""
    if factor.intercept is not None:
        return True
    with_ones = QRFactor(factor.total_weight, np.append(1.0, factor.mean), np.pad(factor.centred, (1, 0)))
    return bool(with_ones.independent().sum() == factor.basis.kept.size)
