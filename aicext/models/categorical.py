"""The model of one of several labels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats

from aicext._utils.types import FloatArray, IntArray, Model, Result
from aicext.errors import AicextError, lacking, listing
from aicext.families.adapter import Observations, checks, register
from aicext.families.adapter.arguments import check_keywords, one_column
from aicext.families.adapter.weights import check_frequencies
from aicext.families.categorical import Categorical, CategoricalRegression, gradient_of_mean
from aicext.mle.prediction import linear_variance
from aicext.mle.regression import Regression
from aicext.models._compat import PredictionResultsMonotonic
from aicext.models.adapter import RowwiseAdapter
from aicext.models.base import RowwiseModel
from aicext.models.inputs import as_numbers, read
from aicext.models.parameters import Maximum
from aicext.models.results import RowwiseResults

MOST_PARAMETERS = 2000
MOST_LABELS = 100
"""The limit wherever Newton's method is needed, whose cost grows with the square of the labels."""


class CategoricalResults(RowwiseResults):
    """The fit of a `CategoricalModel`."""

    resid = lacking("Labels have no residuals. fittedvalues has their probabilities.")

    def _probabilities(self, columns: FloatArray) -> FloatArray:
        conditioned = self._parameters.basis.apply(columns)
        return np.asarray(self.model._probabilities(conditioned, self._conditioned_params))

    @property
    def fittedvalues(self) -> FloatArray | pd.DataFrame:
        """The probability of each label on each fitted row."""
        return self.predict()

    def predict(self, exog: Any = None, transform: bool = True) -> FloatArray | pd.DataFrame:
        """Return the probability of each label, in the order of ``model.levels``, on new or fitted rows.

        With ``transform=False`` a model made from a formula takes the columns of its design.
        """
        columns, labels = self._new_rows(exog, transform)
        probs = self._probabilities(columns)
        return probs if labels is None else pd.DataFrame(probs, labels, pd.Index(self.model.levels))

    def get_distribution(self, exog: Any = None, transform: bool = True) -> Any:
        """Return the frozen SciPy multinomial of one draw on each new row, or on each fitted one."""
        return stats.multinomial(1, self._probabilities(self._new_rows(exog, transform)[0]))

    def get_prediction(self, exog: Any = None, transform: bool = True) -> PredictionResultsMonotonic:
        """Return the probability of each label on each row, with intervals made on the logit scale.

        Its ``summary_frame()`` has one line for each row and label.
        """
        columns, labels = self._new_rows(exog, transform)
        probs, conditioned = self._probabilities(columns), self._parameters.basis.apply(columns)
        errors = np.empty_like(probs)
        for code in range(probs.shape[1]):
            # The derivative of this label's probability by each later label's log odds.
            d1 = probs[:, [code]] * ((np.arange(probs.shape[1]) == code) - probs)[:, 1:]
            gradient = (d1[:, :, None] * conditioned[:, None, :]).reshape(len(probs), self.k)
            errors[:, code] = np.sqrt(linear_variance(gradient, self._conditioned_cov))
        spread = probs * (1 - probs)
        rows = np.arange(len(probs)) if labels is None else labels.to_flat_index()
        return PredictionResultsMonotonic(
            probs.ravel(),
            errors.ravel() ** 2,
            linpred=special.logit(probs).ravel(),
            linpred_se=np.divide(errors, spread, out=np.zeros_like(errors), where=spread > 0).ravel(),
            func=special.expit,
            row_labels=pd.MultiIndex.from_product(
                [rows, self.model.levels], names=[None, self.model.endog_names]
            ),
        )

    def _remarks(self) -> list[str]:
        model = self.model
        if model.probs is None:
            return [f"Coefficients are log odds against the label {model.levels[0]!r}.", *super()._remarks()]
        return [f"The probabilities are fixed: {model.probs}.", *super()._remarks()]


class CategoricalModel(RowwiseModel):
    """One of m labels, with probabilities that follow a multinomial logit in `exog`.

    Parameters
    ----------
    endog : array_like, shape (n,)
        Strings, Booleans, whole numbers or a pandas categorical. Labels that never occur do not count.
    exog : array_like, shape (n, p), optional
        The regressors, with their own intercept column. By default an intercept alone.
    probs : mapping, optional
        A fixed probability for each label; k is then 0.
    freq_weights : array_like, shape (n,), optional
        How often each row occurs, in whole numbers. A Series is matched by index, and rows of weight 0
        are left out.

    Attributes
    ----------
    levels : tuple
        The labels, sorted or in the categorical's order. `endog` holds their positions.

    Notes
    -----
    `params` holds the log odds of each later label against the first, named ``label:column``, in the order
    of ``MNLogit``'s ``params.ravel("F")``. There may be at most 2,000 of them, and with regressors at
    most 100 labels.

    Examples
    --------
    >>> forecast = {"win": 0.7, "loss": 0.3}
    >>> round(CategoricalModel(["win", "loss"], probs=forecast, freq_weights=[65, 35]).fit().llf, 2)
    -65.32
    """

    results_class = CategoricalResults
    _weights_keyword = "freq_weights"

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        *,
        probs: Mapping[Any, float] | None = None,
        freq_weights: ArrayLike | None = None,
    ) -> None:
        inputs = read(endog, exog, freq_weights, "freq_weights")
        if inputs.weights is not None:
            check_frequencies(inputs.weights)
        codes, self.levels = _code(inputs.endog, inputs.name)
        self.probs = None if probs is None else _fixed_probabilities(probs, self.levels)
        baseline = np.zeros(len(self.levels))
        if self.probs is not None:
            self.levels = tuple(self.probs)
            baseline = np.log(list(self.probs.values()))
        self._density, n_equations = Categorical(tuple(baseline)), len(self.levels) - 1
        if not n_equations:
            raise AicextError(
                f"The response {inputs.name!r} is constant: {self.levels[0]!r} is its only label. "
                "Give probs= to score it under fixed probabilities of two or more labels."
            )
        if probs is None and n_equations * inputs.exog.shape[1] > MOST_PARAMETERS:
            raise AicextError(
                f"The {len(self.levels):,} labels of {inputs.name!r} and {inputs.exog.shape[1]:,} columns "
                f"need more than the limit of {MOST_PARAMETERS:,} parameters. "
                "Merge rare labels, or model it as a number."
            )
        fixed = None if probs is None else "probs"
        super().__init__(inputs, codes.astype(np.float64), n_equations=n_equations, fixed=fixed)
        self._init_keys = ["probs", "freq_weights"]

    @property
    def freq_weights(self) -> FloatArray | None:
        """The frequency weights of the rows held, if any were given."""
        return self._row_weights

    def _coefficient_names(self) -> list[str]:
        return [
            f"{level}:{column}" for level in self.levels[1:] for column in self.column_names[: self._width]
        ]

    def _regression(self, columns: FloatArray) -> Regression:
        return CategoricalRegression(
            self._density, self.endog, (columns,) * self._density.n_equations, freq=self._freq
        )

    def regression(self) -> Regression | None:
        """Return the likelihood on arrays; None with fixed probabilities, or with too many labels."""
        return super().regression() if len(self.levels) <= MOST_LABELS else None

    @cached_property
    def _conditioned(self) -> Regression:
        if self.k and len(self.levels) > MOST_LABELS:
            raise AicextError(
                f"The response {self.endog_names!r} has {len(self.levels):,} labels. Regressors, resampling "
                f"and robust errors are limited to {MOST_LABELS}. Merge rare labels."
            )
        return super()._conditioned

    def _counts(self) -> FloatArray:
        return np.bincount(self.endog.astype(np.intp), self._freq, len(self.levels)).astype(np.float64)

    def _is_table(self) -> bool:
        """Tell whether the fitted probabilities are simply the labels' shares."""
        return self._parameters.basis.constant is not None and self._parameters.rank == 1

    def _maximize(self, start: FloatArray | None) -> Maximum:
        if not self.k:
            shares = self._density.log_probabilities([np.zeros(())] * self._density.n_equations)
            return Maximum(np.zeros(0), float(self._counts() @ shares))
        if self._is_table():
            counts = self._counts()
            logits = np.log(counts[1:] / counts[0]) * np.sign(self._parameters.basis.constant or 1.0)
            return Maximum(logits, float(counts @ np.log(counts / self.nobs)))
        # The likelihood is concave, so a start would gain nothing.
        return super()._maximize(None)

    def _why_no_maximum(self, status: np.uint8) -> str:
        return (
            f"No maximum of the likelihood of {self.endog_names!r} was found. "
            "Merge rare labels, or use fewer columns."
        )

    def _inverse_information(self, conditioned: FloatArray) -> FloatArray:
        if not self.k:
            return np.zeros((0, 0))
        if self._is_table():
            counts = self._counts()
            return np.asarray(np.diag(1 / counts[1:]) + 1 / counts[0])
        return super()._inverse_information(conditioned)

    def _probabilities(self, columns: FloatArray, coefficients: FloatArray) -> FloatArray:
        logits = coefficients.reshape(self._density.n_equations, columns.shape[1]) @ columns.T
        return np.exp(self._density.log_probabilities(list(logits))).T

    def predict(self, params: ArrayLike, exog: ArrayLike | None = None) -> FloatArray:
        """Return the probability of each label on each row of `exog`, or on the fitted rows."""
        return self._probabilities(self._new_columns(exog), self._checked(params))


class CategoricalAdapter(RowwiseAdapter):
    """The response is a label, and a prediction is the probability of each."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        return checks.observed(model, model.endog, "mass", freq=model.freq_weights, nominal=True)

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        check_keywords(model_class.__name__, keywords, self.keywords(model_class))
        return model_class(one_column(endog, model_class), exog, **keywords)

    def link(self, model: Model) -> None:
        return None

    def outcomes(self, model: Model) -> tuple[Hashable, ...]:
        return tuple(model.levels)

    def prediction_variance(
        self, result: Result, exog: FloatArray, row_values: Mapping[str, FloatArray]
    ) -> FloatArray:
        return np.reshape(result.get_prediction(exog, transform=False).var_pred, (len(exog), -1))

    def mean_gradient(
        self, result: Result, exog: FloatArray, row_values: Mapping[str, FloatArray], shares: FloatArray
    ) -> FloatArray | None:
        if not result.model.k:
            return None
        return gradient_of_mean(
            self.predict(result, checks.params_of(result), exog, row_values), exog, shares
        )


def _code(endog: Any, name: str) -> tuple[IntArray, tuple[Hashable, ...]]:
    """Return each row's code from 0, and the labels that occur."""
    codes, used = pd.factorize(endog, sort=True)
    if codes.min() < 0:
        raise AicextError(
            f"The response {name!r} has missing labels. Remove those rows, or use from_formula, which does."
        )
    levels = [level.item() if isinstance(level, np.generic) else level for level in used]
    if isinstance(endog.dtype, pd.CategoricalDtype) or not any(isinstance(level, float) for level in levels):
        return codes, tuple(levels)
    if not all(isinstance(level, int | float) and float(level).is_integer() for level in levels):
        raise AicextError(
            f"The response {name!r} holds fractions, which look like measurements. If they are labels, "
            "convert it with astype('category')."
        )
    return codes, tuple(int(level) for level in levels)


def _fixed_probabilities(probs: Mapping[Any, float], seen: tuple[Hashable, ...]) -> dict[Hashable, float]:
    """Return the probabilities of the labels seen, in their order, and then of the other possible ones."""
    if not isinstance(probs, Mapping | pd.Series):
        raise AicextError(f"probs must map each label to its probability, as in {{{seen[0]!r}: 0.5, ...}}.")
    given = dict(probs)
    values = as_numbers(list(given.values()), "probs")
    if not ((values >= 0).all() and abs(values.sum() - 1) < 1e-8):
        raise AicextError(f"probs must be at least 0 and sum to 1, but they are {given}.")
    possible = {label: float(value) for label, value in zip(given, values, strict=True) if value > 0}
    if impossible := [label for label in seen if label not in possible]:
        raise AicextError(
            f"probs gives no positive probability to {listing(impossible)}, which the response holds, so the "
            f"likelihood is 0. Its possible labels are {list(possible)}."
        )
    return {label: possible[label] for label in seen} | possible


register(CategoricalModel, CategoricalAdapter())
