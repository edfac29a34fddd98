"""Parametric models of a time to an event."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray, IntArray, Model, Result
from aicext.errors import AicextError, check_choice, lacking
from aicext.families._compat import unwrapped
from aicext.families.adapter import Observations, checks, register
from aicext.families.survival.failure_times import ERROR_TERMS, FailureTime
from aicext.families.survival.lifetimes import Lifetimes, refuse_rows
from aicext.mle.prediction import linear_variance, total_offset
from aicext.mle.regression import Regression
from aicext.models._compat import PredictionResultsMonotonic
from aicext.models.adapter import RowwiseAdapter
from aicext.models.base import RowwiseModel
from aicext.models.inputs import as_numbers, finite, read
from aicext.models.parameters import Shape
from aicext.models.results import RowwiseResults

_MOST_STRATA = 200


class SurvivalResults(RowwiseResults):
    """The fit of a `SurvivalModel`."""

    resid = lacking(
        "A censored time has no plain residual. For those of Cox and Snell, take "
        "-get_distribution().logsf(time), which is censored where the time is."
    )

    def _fit_statistics(self) -> dict[str, str]:
        own = {"Family": self.model.family, "No. Events": f"{self.model.n_events:.12g}"}
        return own | super()._fit_statistics()

    def _location(self, columns: FloatArray) -> FloatArray:
        coefficients = self._conditioned_params[: self._parameters.rank]
        return np.asarray(self._parameters.basis.apply(columns) @ coefficients)

    def _log_scale(self, strata: IntArray) -> FloatArray:
        return np.asarray(
            self.model._scale_columns(strata) @ self._conditioned_params[self._parameters.rank :]
        )

    def _variance(self, columns: FloatArray, strata: IntArray, by_log_scale: FloatArray) -> FloatArray:
        """Return the variance of each row's location plus its log scale times each of `by_log_scale`."""
        columns, scales = self._parameters.basis.apply(columns), self.model._scale_columns(strata)
        cov, rank = self._conditioned_cov, self._parameters.rank
        variance = linear_variance(columns, cov[:rank, :rank])[:, None]
        variance = variance + 2 * by_log_scale * np.vecdot(columns @ cov[:rank, rank:], scales)[:, None]
        return np.asarray(variance + by_log_scale**2 * linear_variance(scales, cov[rank:, rank:])[:, None])

    def _predictors(
        self, columns: FloatArray, exog: Any, offset: Any, strata: Any
    ) -> tuple[FloatArray, IntArray]:
        """Return the location of the log time, offset included, and the stratum of each row."""
        model, lifetimes = self.model, self.model._lifetimes
        if exog is None:
            offset, codes = model.offset if offset is None else offset, lifetimes.strata
        else:
            for name, given, fitted in (("offset", offset, model.offset), ("strata", strata, model.strata)):
                if given is None and fitted is not None:
                    raise AicextError(f"The model was fitted with {name}. Pass {name}= for the new rows.")
            codes = lifetimes.strata_of(np.broadcast_to(strata, len(columns)), len(columns))
        return self._location(columns) + (0.0 if offset is None else np.asarray(offset)), codes

    def get_distribution(
        self, exog: Any = None, transform: bool = True, offset: Any = None, strata: Any = None
    ) -> Any:
        """Return the frozen SciPy distribution of the time on new rows, or on the fitted ones.

        Its ``sf`` is the survival curve. A model with an offset or strata needs those of the new rows.
        """
        location, codes = self._predictors(self._new_rows(exog, transform)[0], exog, offset, strata)
        return self.model._density.error.lifetime(location, np.exp(self._log_scale(codes)))

    def predict(
        self, exog: Any = None, transform: bool = True, offset: Any = None, strata: Any = None
    ) -> FloatArray | pd.Series[float]:
        """Return the median time of each new row, or of the fitted rows; NaN where a value is missing."""
        median = self.get_distribution(exog, transform, offset=offset, strata=strata).median()
        labels = self._new_rows(exog, transform)[1]
        return np.asarray(median) if labels is None else pd.Series(median, labels)

    @property
    def fittedvalues(self) -> FloatArray | pd.Series[float]:
        """The median time of each fitted row."""
        return self.predict()

    def get_prediction(
        self, exog: Any = None, transform: bool = True, offset: Any = None, strata: Any = None
    ) -> PredictionResultsMonotonic:
        """Return `predict` with standard errors, and with intervals that are made on the log scale.

        For the range of a new time, use ``get_distribution(exog).interval(0.95)``.
        """
        columns, labels = self._new_rows(exog, transform)
        location, codes = self._predictors(columns, exog, offset, strata)
        # The scale times the median error is also its own derivative by the log of the scale.
        shift = np.log(self.model._density.error.lifetime(0.0, np.exp(self._log_scale(codes))).median())
        median, variance = np.exp(location + shift), self._variance(columns, codes, shift[:, None])[:, 0]
        return PredictionResultsMonotonic(
            median,
            variance * median**2,
            linpred=location + shift,
            linpred_se=np.sqrt(variance),
            func=np.exp,
            row_labels=labels,
        )


class SurvivalModel(RowwiseModel):
    """An accelerated failure time model: log time is linear in `exog`, plus a scale times an error term.

    Parameters
    ----------
    endog : array_like, shape (n,)
        The positive time of the event or of censoring.
    exog : array_like, shape (n, p), optional
        The regressors, with their own intercept column. By default an intercept alone.
    status : array_like, shape (n,), optional
        1 or True for an event, and 0 or False for a censored time. By default every time is an event.
    entry : array_like, shape (n,), optional
        When each row came under observation. Its likelihood is conditional on surviving until then.
    strata : array_like, shape (n,), optional
        Labels of groups that each have their own scale.
    offset : array_like, shape (n,), optional
        Added to the log time.
    family : {"weibull", "exponential", "lognormal", "loglogistic"}

    Notes
    -----
    The coefficients, the scale and llf are those of R's ``survreg``. The exponential of a coefficient is a
    ratio of times, so a positive one means a longer life. `params` ends with `scale`, which is 1 over the
    Weibull's shape; the exponential has none. `predict` gives the median time.

    In `from_formula`, write ``Surv(time, event)`` or ``Surv(start, stop, event)`` on the left.

    Examples
    --------
    >>> data = {"days": [2.0, 3.0, 5.0, 10.0], "died": [1, 1, 0, 0]}
    >>> fit = SurvivalModel.from_formula("Surv(days, died) ~ 1", data, family="exponential").fit()
    >>> import numpy as np
    >>> round(float(np.exp(fit.params["Intercept"])), 6)
    10.0
    """

    results_class = SurvivalResults

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        *,
        status: ArrayLike | None = None,
        entry: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        family: str = "weibull",
    ) -> None:
        check_choice("family", family, ERROR_TERMS)
        inputs = read(endog, exog)
        given = {"status": status, "entry": entry, "strata": strata, "offset": offset}
        by_row = {key: inputs.rows.match(each, key) for key, each in given.items() if each is not None}
        offset = by_row.pop("offset", None)
        what = f"The time {inputs.name!r}"
        lifetimes = Lifetimes.of(inputs.name, finite(as_numbers(inputs.endog, what), what), **by_row)
        refuse_rows(
            lifetimes.time == lifetimes.entry,
            f"{what} is 0" if entry is None else f"The stop {inputs.name!r} equals its start",
            f"A {family} lifetime needs some time at risk: leave those rows out, or give them a short time.",
        )
        self.family, self._lifetimes, self.n_events = family, lifetimes, float(lifetimes.status.sum())
        self._density = FailureTime(ERROR_TERMS[family], lifetimes)
        super().__init__(inputs, lifetimes.time.copy(), shapes=_scales(family, lifetimes))
        self.status, self.entry, self.strata = lifetimes.status, lifetimes.entry, by_row.get("strata")
        self.offset = None if offset is None else finite(as_numbers(offset, "offset"), "offset")
        self._init_keys = [*given, "family"]
        self._data_attr += ["status", "entry"]

    def _scale_columns(self, strata: IntArray) -> FloatArray:
        """Return the design of the log scale. A `Regression` takes the shapes in reverse order."""
        return np.array(strata[:, None] == np.arange(self.k_extra)[::-1], dtype=np.float64)

    def _regression(self, columns: FloatArray) -> Regression:
        endog, weights = self._density.encoded()
        exogs = columns, self._scale_columns(self._lifetimes.strata)
        return Regression(self._density, endog, exogs, self.offset, weights, self._freq)

    def predict(self, params: ArrayLike, exog: ArrayLike | None = None) -> FloatArray:
        """Return the location of the log time for each row of `exog`, or of the fitted rows; offset aside."""
        return self._new_columns(exog) @ self._checked(params)[: self._width]


def _scales(family: str, lifetimes: Lifetimes) -> tuple[Shape, ...]:
    labels = lifetimes.stratum_labels
    if labels is None:
        return () if family == "exponential" else (Shape("scale"),)
    if family == "exponential" or labels.size > _MOST_STRATA:
        raise AicextError(
            f"Strata give each of up to {_MOST_STRATA} groups a scale of its own, but "
            + ("an exponential lifetime has no scale. " if family == "exponential" else "there are more. ")
            + "Write C(...) for a term, or leave out family= for a stratified Cox model."
        )
    return tuple(Shape(f"scale[{label}]") for label in labels)


@dataclass(frozen=True)
class FailureTimeCurves:
    """The `SurvivalCurves` of a `SurvivalModel`, with variances by the delta method."""

    results: SurvivalResults
    columns: tuple[str, ...]

    def cumulative_hazard(
        self, exog: FloatArray, times: FloatArray, row_values: Mapping[str, Any]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the cumulative hazards and their variances, shape (rows, times)."""
        results, model = self.results, self.results.model
        strata = model._lifetimes.strata_of(row_values.get("strata"), len(exog))
        location, precision = (
            results._location(exog) + total_offset(row_values),
            np.exp(-results._log_scale(strata)),
        )
        z = (np.log(np.where(times > 0, times, 1)) - location[:, None]) * precision[:, None]
        log_survival, d1 = model._density.error.term(z, 0.0)
        # z falls by `precision` per unit of the location, and by z itself per unit of the log scale.
        variance = results._variance(exog, strata, z / precision[:, None]) * precision[:, None] ** 2
        return -log_survival * (times > 0), variance * d1**2 * (times > 0)


class SurvivalAdapter(RowwiseAdapter):
    """Without censoring the likelihood is a plain density of the times, and compares with any other."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        seen = replace(checks.observed(model, model.endog, "density"), events=model.n_events)
        if model.status.all() and not model.entry.any():
            return seen
        return replace(
            seen,
            response=np.column_stack([model.endog, model.status, model.entry]),
            conditioning="censored times",
            way_out="Give both the same Surv(...) on the left.",
        )

    def link(self, model: Model) -> links.Link:
        return links.Log()

    def scale_name(self, model: Model) -> str:
        return "log time"

    def ratio_name(self, model: Model) -> str:
        return "time ratio"

    def predicts(self, model: Model) -> Literal["ratio"]:
        return "ratio"

    def survival_curves(self, result: Result) -> FailureTimeCurves:
        return FailureTimeCurves(unwrapped(result), self.column_names(result.model))


register(SurvivalModel, SurvivalAdapter())
