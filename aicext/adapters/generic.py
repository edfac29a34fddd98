"""A user's own subclass of GenericLikelihoodModel, of which only the log likelihood is known."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from aicext._linalg import RANK_TOLERANCE, Factor
from aicext._status import Status
from aicext._types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.adapters import checks
from aicext.adapters.arguments import COVARIANCE_KEYWORDS, OPTIMIZER_KEYWORDS, check_keywords, named_keywords
from aicext.adapters.covariance import carry_over, check_cov_type, inverse_twin, observed_twin
from aicext.adapters.numerical import STEP, Summit, climb, derivatives, without_noise
from aicext.adapters.protocol import Adapter, Likelihood, Observations
from aicext.adapters.regression import widened
from aicext.errors import AicextError
from aicext.families.rowwise import Maxima, RowFit


class GenericAdapter(Adapter):
    """Climbs on from the class's own fit. The first parameters are taken for the columns' coefficients."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        return checks.observed(model, model.endog, None)

    def likelihood(self, result: Result) -> Likelihood:
        return _counted(result.model, self._summit_of(result))

    def rowwise(self, result: Result) -> RowFit:
        return _rowwise(result.model, self._summit_of(result))

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        own = named_keywords(type(model), "fit", inherited=True)
        known = dict.fromkeys([*COVARIANCE_KEYWORDS, *OPTIMIZER_KEYWORDS, *own])
        check_keywords(f"{type(model).__name__}.fit", fit_kwargs, known)
        check_cov_type(fit_kwargs)

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        result, summit = self._fit(model, start, fit_kwargs)
        inner: Result = getattr(result, "_results", result)
        inner.params, inner._cache = summit.params, {}
        inner.mle_retvals = {"converged": True, "fopt": -summit.llf / len(model.endog)}
        if fit_kwargs.get("cov_type", "nonrobust") == "nonrobust":
            twin = inverse_twin(np.eye(summit.basis.shape[1]), fit_kwargs)
        else:
            twin = observed_twin(_rowwise(model, summit), fit_kwargs)
        carry_over(twin, inner, summit.basis)
        return result

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        summit = self._fit(model, start, fit_kwargs)[1]
        return _counted(model, summit), _status(model, summit), summit.params

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        return widened(params, held) if params.size >= held.sum() else None

    def _fit(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Result, Summit]:
        self.check_fit(model, fit_kwargs)
        options = {name: value for name, value in fit_kwargs.items() if name not in COVARIANCE_KEYWORDS}
        # Only the class's own fit knows its parameters. It runs once, as it may add to their names.
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            result = model.fit(**options)
        first = checks.params_of(result)
        hints = [start] if start is not None and start.shape == first.shape else []
        return result, _highest(model, [first, *hints])

    def _summit_of(self, result: Result) -> Summit:
        model = result.model
        checks.check_data(model)
        checks.check_unpenalised(result)
        checks.check_objective(result)
        given = checks.params_of(result)
        summit = _highest(model, [given])
        with np.errstate(all="ignore"):
            checks.check_reached(model, float(model.loglike(given)), summit.llf)
        return summit


def _counted(model: Model, summit: Summit) -> Likelihood:
    notes = checks.notes_of(_status(model, summit))
    return Likelihood(summit.llf, summit.basis.shape[1], float(len(model.endog)), notes)


def _status(model: Model, summit: Summit) -> np.uint8:
    endog = np.asarray(model.endog)
    size = np.sqrt(np.mean(np.square(endog, dtype=np.float64))) if endog.dtype.kind in "iuf" else 0.0
    # Only a density whose scale is rounding error gets this high.
    if size and summit.llf > -len(endog) * np.log(10 * RANK_TOLERANCE * size):
        return Status.PERFECT_FIT
    if not summit.reached:
        return Status.NO_MAXIMUM
    return Status.ALIASED if summit.basis.shape[1] < summit.params.size else Status.OK


def _highest(model: Model, starts: list[FloatArray]) -> Summit:
    """Return the best of the climbs from `starts` and from least squares, or raise `FitError`."""
    size = starts[0].size
    exog = _columns(model, size)
    basis = Factor.of(exog).basis
    directions = block_diag(basis.to_original, np.eye(size - exog.shape[1]))
    with warnings.catch_warnings():
        # Trial steps leave the range of the user's formula.
        warnings.simplefilter("ignore")
        if basis.kept.size < exog.shape[1]:
            starts = [_without_aliased(model, exog, start) for start in starts]
        summits = [
            climb(without_noise(model.loglike), start, directions)
            for start in starts + _rough(model, exog, size)
        ]
    summit = max(summits, key=lambda each: each.llf + 1e-3 * each.reached)
    checks.check_status(model, _status(model, summit))
    return summit


def _columns(model: Model, size: int) -> FloatArray:
    """Return the design, or no columns if there are too few parameters to be its coefficients."""
    if model.exog is None or model.exog.shape[1] > size:
        return np.empty((len(model.endog), 0))
    checks.check_finite(model, design=model.exog)
    return np.asarray(model.exog, dtype=np.float64)


def _coefficients(exog: FloatArray, target: FloatArray) -> FloatArray:
    basis = Factor.of(exog).basis
    return np.asarray(basis.to_original @ (target @ basis.apply(exog)) / len(exog))


def _without_aliased(model: Model, exog: FloatArray, params: FloatArray) -> FloatArray:
    width = exog.shape[1]
    moved = np.append(_coefficients(exog, exog @ params[:width]), params[width:])
    if not np.isclose(model.loglike(moved), model.loglike(params), rtol=1e-7, equal_nan=True):
        raise AicextError(
            f"This {type(model).__name__} has aliased columns, and its first parameters are not simply their "
            "coefficients, so k is not known. Drop the redundant columns."
        )
    return moved


def _rough(model: Model, exog: FloatArray, size: int) -> list[FloatArray]:
    """Return the best guess at a start on the data's own scale: least squares, with a scale or its log."""
    endog, extra = np.asarray(model.endog), size - exog.shape[1]
    if endog.ndim > 1 or endog.dtype.kind not in "biuf" or not exog.size:
        return []
    targets = [endog.astype(np.float64)]
    if endog.min() >= 0 and endog.any():
        targets.append(np.log(endog + 0.1 * endog.mean()))
    guesses = []
    for target in targets:
        coefficients = _coefficients(exog, target)
        spread = np.std(target - exog @ coefficients) or 1.0
        for scale in (spread, np.log(spread), spread**2):
            for others in np.unique(1 + (scale - 1) * np.eye(max(extra, 1)), axis=0):
                guesses.append(np.append(coefficients, others[:extra]))
    llf = np.array([model.loglike(guess) for guess in guesses], dtype=np.float64)
    return [guesses[np.where(np.isfinite(llf), llf, -np.inf).argmax()]]


def _rowwise(model: Model, summit: Summit) -> RowFit:
    nobs = len(model.endog)
    try:
        terms = np.asarray(model.loglikeobs(summit.params))
    except (AttributeError, NotImplementedError):
        terms = np.empty(0)
    if terms.shape != (nobs,) or not np.isclose(terms.sum(), summit.llf):
        raise AicextError(
            f"{type(model).__name__} has no loglikeobs with one term per row that adds up to its loglike. "
            "Define one, if its rows are independent."
        )
    return RowFit(
        NumericalRows(model, summit, np.arange(nobs), np.ones(nobs)), np.zeros(summit.basis.shape[1])
    )


@dataclass(frozen=True, eq=False)
class NumericalRows:
    """The `RowModel` of a model's ``loglikeobs``. Its parameters are standard errors from the maximum."""

    model: Model
    summit: Summit
    rows: IntArray
    freq: FloatArray

    @property
    def endog(self) -> FloatArray:
        """The response."""
        return np.asarray(self.model.endog[self.rows])

    @property
    def exogs(self) -> tuple[FloatArray, ...]:
        """The design, conditioned."""
        exog = _columns(self.model, self.summit.params.size)
        return (Factor.of(exog).basis.apply(exog[self.rows]),)

    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        """Return each row's term, for one vector of parameters or a batch."""
        if endog is not None:
            raise self._cannot_simulate()
        if params.ndim == 2:
            return np.array([self.loglikeobs(one) for one in params]).reshape(len(params), self.rows.size)
        with np.errstate(all="ignore"):
            terms = self.model.loglikeobs(self.summit.params + self.summit.basis @ params)
        return np.asarray(terms, dtype=np.float64)[self.rows]

    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return the gradients of the rows' terms."""
        moves = STEP * np.eye(params.size)
        return (self.loglikeobs(params + moves) - self.loglikeobs(params - moves)).T / (2 * STEP)

    def hessian(self, params: FloatArray) -> FloatArray:
        """Return the observed Hessian."""
        return derivatives(partial(self._loglike, self.freq), params, np.eye(params.size))[1]

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> Maxima:
        """Refit once per row of `counts`."""
        if endog is not None:
            raise self._cannot_simulate()
        every_count, (exog,) = np.atleast_2d(self.freq if counts is None else counts), self.exogs
        size = self.summit.basis.shape[1]
        starts = np.broadcast_to(0.0 if start is None else start, (len(every_count), size))
        summits = [
            climb(partial(self._loglike, count), first, np.eye(size))
            for count, first in zip(every_count, starts, strict=True)
        ]
        lost = np.array([(~Factor.of(exog, count).independent()).sum() for count in every_count])
        reached = np.array([summit.reached for summit in summits])
        return Maxima(
            np.array([summit.params for summit in summits]),
            np.where(reached, [summit.llf for summit in summits], np.nan),
            size - lost,
            np.where(reached, np.where(lost > 0, Status.ALIASED, Status.OK), Status.NO_MAXIMUM),
        )

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        """Refuse: a log likelihood does not say how to draw from it."""
        raise self._cannot_simulate()

    def take(self, rows: IntArray, freq: FloatArray | None = None) -> Self:
        """Return the model of these rows."""
        return replace(self, rows=self.rows[rows], freq=np.ones(len(rows)) if freq is None else freq)

    def _loglike(self, counts: FloatArray, params: FloatArray) -> float:
        return float(np.where(counts > 0, self.loglikeobs(params), 0.0) @ counts)

    def _cannot_simulate(self) -> AicextError:
        return AicextError(
            f"Responses cannot be drawn from a {type(self.model).__name__}. Use 'loo', 'tic' or 'eic'."
        )
