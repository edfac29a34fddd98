"""The ARIMA orders of one formula, all on the same differenced series.

A candidate's mask has an entry for each term of the formula, which all hold, and then one for each lag of the
four polynomials.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd
from statsmodels.tsa.arima.model import ARIMA

from aicext._utils.progress import Advance
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.design import INTERCEPT, Design, Periods, Response, Term
from aicext.engines.coefficients import read_estimates
from aicext.engines.protocol import CandidateSet, Estimates, Scores
from aicext.errors import AicextError, listing, quiet
from aicext.families.adapter import Adapter, Likelihood, Observations, adapter_for
from aicext.families.arima import ArimaLikelihood, DifferencedSeries, differencing_polynomial
from aicext.families.arima.grid import OrderFit, Orders, fit_order
from aicext.families.arima.roots import root_notes
from aicext.families.arima.sarimax import SIGNS
from aicext.families.arima.translation import with_true_likelihood
from aicext.families.series.common import check_units
from aicext.mle.status import failed

_COLUMNS = "p", "q", "P", "Q"
_LAG_NAMES = "ar.L", "ma.L", "ar.S.L", "ma.S.L"


class ArimaOrders(CandidateSet):
    """A regression with ARIMA errors, at several orders. Call `fit` before anything else.

    Parameters
    ----------
    design : Design
        Of one formula.
    frame : DataFrame
        The data that it was learnt from.
    periods : Periods
    differences : (int, int, int)
        d, D and the seasonal period, which is 0 without seasons.
    """

    design: Design

    def __init__(
        self, design: Design, frame: pd.DataFrame, periods: Periods, differences: tuple[int, int, int]
    ) -> None:
        self.design, self._periods = design, periods
        self._d, self._seasonal_d, self._period = differences
        self._differencing = differencing_polynomial(*differences)
        columns = design.columns(design.formulas[0])
        has_intercept = INTERCEPT in design.terms
        self._columns = columns[1:] if has_intercept else columns
        self._has_mean = has_intercept and self._differencing.size == 1
        self._endog = self._in_periods(design.endog(0))
        self._exog = self._regressors(frame)
        means = np.ones((self._endog.size, int(self._has_mean)))
        self._series = DifferencedSeries.of(self._endog, np.hstack([means, self._exog]), self._differencing)
        self._fits: dict[Orders, OrderFit] = {}
        self._limits = np.zeros(4, dtype=np.intp)

    def _in_periods(self, values: FloatArray) -> FloatArray:
        """Spread values of the design's rows over the periods, with NaN for the others."""
        spread = np.full((len(self._periods.index), *values.shape[1:]), np.nan)
        spread[self._periods.places[self.design.positions]] = values
        return spread

    def _regressors(self, frame: pd.DataFrame) -> FloatArray:
        """Return the columns in every period.

        statsmodels takes no NaN among them. Where one is unknown the response counts as missing, so the 0
        that stands in has no effect on the fit.
        """
        used = self.design.exog_of(self._columns)
        if self._has_mean and (constant := np.ptp(used, axis=0) == 0).any():
            names = listing(self.design.column_names[column] for column in self._columns[constant])
            raise AicextError(f"{names} is constant, as the mean of the series is. Leave it out.")
        exog = self._in_periods(used)
        if self.design.n_dropped and self._columns.size:
            # A row that lacks only the response can still be predicted, unless it has a level of its own.
            with suppress(AicextError), quiet():
                exog[self._periods.places] = self.design.transform(frame, self._columns)
        return np.nan_to_num(exog, posinf=0, neginf=0)

    # Fitting

    def fit(self, orders: Sequence[Orders], advance: Advance) -> BoolArray:
        """Fit these orders, each of which must follow those that it contains, and return their masks."""
        for each in orders:
            self._fits[each] = fit_order(self._series, each, max(self._period, 1), self._fits)
            advance(1)
        sizes = np.array(orders)
        self._limits = sizes.max(axis=0)
        lags = [np.arange(limit) < sizes[:, [place]] for place, limit in enumerate(self._limits)]
        return np.hstack([np.ones((len(orders), len(self._kept_terms)), dtype=bool), *lags])

    @property
    def met_several_peaks(self) -> bool:
        """Whether the starts of some order ended on different peaks."""
        return any(each.fit.several_peaks for each in self._fits.values())

    def _orders(self, masks: BoolArray) -> list[Orders]:
        factors = np.split(masks[:, len(self._kept_terms) :], self._limits.cumsum()[:-1], axis=1)
        return list(zip(*(lags.sum(axis=1).tolist() for lags in factors), strict=True))

    def _fits_of(self, masks: BoolArray) -> list[OrderFit]:
        return [self._fits[orders] for orders in self._orders(masks)]

    def score(self, masks: BoolArray, counts: FloatArray | None = None) -> Scores:
        if counts is not None:
            _not_independent()
        fits = self._fits_of(masks)
        llf, status = np.array([each.fit.llf for each in fits]), [each.fit.status for each in fits]
        too_short = f"a series of {self._series.nobs:,} values is too short for so many or such long lags"
        return Scores(
            np.where(failed(flags := np.array(status, dtype=np.uint8)), np.nan, llf),
            np.array([each.k for each in fits], dtype=np.intp),
            flags,
            dict.fromkeys(np.flatnonzero(np.isnan(llf)).tolist(), too_short),
        )

    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        if counts is not None:
            _not_independent()
        pieces = []
        for mask, each in zip(masks, self._fits_of(masks), strict=True):
            result = self._result(mask, smooth=False)
            likelihood = Likelihood(each.fit.llf, each.k, self.nobs, status=each.fit.status)
            pieces.append(read_estimates(result, self.adapter, likelihood, self.adapter.covariance(result)))
        return Estimates.join(pieces)

    def result(self, mask: BoolArray) -> Result:
        return self._result(mask, smooth=True)

    def _result(self, mask: BoolArray, smooth: bool, cov_type: str = "opg") -> Result:
        (orders,) = self._orders(mask[None])
        order, fit = self._fits[orders].order, self._fits[orders].fit
        regression, variance = ArimaLikelihood(self._series, order).estimates(fit.point)
        check_units(variance)
        factors = [
            sign * own[0] for sign, own in zip(SIGNS, order.coefficients(fit.point[None]), strict=True)
        ]
        params = np.concatenate([regression, *factors, [variance]])
        with quiet():
            model = with_true_likelihood(self._model(orders), self._series, params, variance, fit.llf)
            return (model.smooth if smooth else model.filter)(params, cov_type=cov_type)

    def containing(self, masks: BoolArray | None) -> Result:
        return self.result(np.arange(len(self.terms)) < len(self._kept_terms))

    def forecast(self, mask: BoolArray, steps: int, new: pd.DataFrame | None) -> pd.DataFrame:
        if new is not None:
            new = pd.DataFrame(self.design.transform(new, self._columns), columns=self._column_names)
        return self.adapter.forecast(self._result(mask, smooth=False, cov_type="none"), steps, new)

    # The model

    @property
    def _column_names(self) -> list[str]:
        return [self.design.column_names[column] for column in self._columns]

    def _model(self, orders: Orders) -> Model:
        (p, q, seasonal_p, seasonal_q), index = orders, self._periods.index
        return ARIMA(
            pd.Series(self._endog, index, name=self.left.code, copy=True),
            pd.DataFrame(self._exog, index, self._column_names, copy=True) if self._columns.size else None,
            order=(p, self._d, q),
            seasonal_order=(seasonal_p, self._seasonal_d, seasonal_q, self._period),
            trend="c" if self._has_mean else "n",
            # statsmodels would refuse p = 4 beside P = 1 of period 4, though their product is a valid model.
            validate_specification=False,
        )

    @property
    def adapter(self) -> Adapter:
        return adapter_for(ARIMA)

    @cached_property
    def model(self) -> Model:
        with quiet():
            return self._model((0, 0, 0, 0))

    @property
    def model_name(self) -> str:
        return "ARIMA"

    @property
    def traits(self) -> tuple[str, ...]:
        return self.model_name, self.design.formulas[0].text

    @property
    def notes(self) -> tuple[str, ...]:
        return ()

    def notes_of(self, masks: BoolArray) -> Mapping[int, str]:
        notes = (root_notes(each.order, each.fit.point, self._series.nobs) for each in self._fits_of(masks))
        return dict(enumerate(map("; ".join, notes)))

    def table_columns(self, masks: BoolArray) -> Mapping[str, IntArray]:
        columns = np.array(self._orders(masks), dtype=np.intp).T
        return dict(zip(_COLUMNS[: 4 if self._period else 2], columns, strict=False))

    def row_groups(self) -> IntArray | None:
        _not_independent()

    # The rows and the response

    @property
    def nobs(self) -> float:
        return self._series.nobs

    @cached_property
    def observations(self) -> Observations:
        return self.adapter.observations(self.model)

    def design_on_available_rows(self, mask: BoolArray) -> Design:
        return self.design

    @property
    def left(self) -> Response:
        return self.design.responses[0]

    def original(self) -> FloatArray:
        """Return the differences of y, as `observations` has those of g(y)."""
        return DifferencedSeries.of(
            self._in_periods(self.design.original(0)), None, self._differencing
        ).values

    def invert(self, values: FloatArray) -> FloatArray:
        return self.design.invert(0, values)

    def jacobian(self) -> FloatArray:
        # The likelihood is conditional on the rows that differencing takes, so they have no share.
        return np.asarray(self._in_periods(self.design.jacobian(0))[self._series.used])

    # The terms

    @cached_property
    def _kept_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.design.terms if term.factors or self._has_mean)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of the formula, and then the lags, named as statsmodels names their coefficients."""
        names = [
            f"{prefix}{lag * step}"
            for prefix, step, limit in zip(_LAG_NAMES, (1, 1, *[self._period] * 2), self._limits, strict=True)
            for lag in range(1, limit + 1)
        ]
        return *self._kept_terms, *(Term(name, frozenset({name})) for name in names)

    def term_masks(self, masks: BoolArray) -> BoolArray:
        return masks

    def describe(self, masks: BoolArray) -> Sequence[str]:
        return [
            f"ARIMA({p},{self._d},{q})"
            + (f"({seasonal_p},{self._seasonal_d},{seasonal_q})[{self._period}]" if self._period else "")
            for p, q, seasonal_p, seasonal_q in self._orders(masks)
        ]

    # Sampling weights, clusters and standard errors

    @property
    def sampled(self) -> bool:
        return False

    @property
    def cov_type(self) -> str:
        return "opg"

    def with_clusters(self, clusters: IntArray) -> CandidateSet:
        _not_independent()

    def cov_groups(self) -> pd.DataFrame | None:
        return None


def _not_independent() -> NoReturn:
    raise AicextError(
        "The values of a series are not independent, so they cannot be resampled, left out or clustered. "
        "Rank by AIC, AICc, BIC or HQIC, and allow for the doubt about the order with .average().forecast()."
    )
