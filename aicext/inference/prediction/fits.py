"""Fitted models that predict rows, or the mean over rows, with the derivatives by their parameters.

Where the mean is a function of one linear predictor, the coefficients are all that is needed, and whole
batches of models predict at once. Any other model predicts through its adapter.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray, IntArray, Result, Sparse
from aicext.design import fitted_second_part
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError
from aicext.inference.members import spans
from aicext.inference.prediction.linearized import Linearized, scaled, summed
from aicext.inference.prediction.new_rows import RowColumns
from aicext.mle.differences import derivative
from aicext.mle.prediction import covariance_root, standardised_gradient, total_offset

InverseLink: TypeAlias = Callable[[FloatArray, bool], tuple[FloatArray, FloatArray, FloatArray | float]]
"""From linear predictors to the `value` of a `Linearized`, and if asked, its `slope` and `further_error`."""

_STEP = 1e-4  # Of a linear predictor that has no units.


class Fits(ABC):
    """Some models that predict together."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """How many numbers one row's predictions take, and how many parameters each depends on."""

    @abstractmethod
    def predict(self, rows: RowColumns) -> Linearized:
        """Return each model's prediction of each row."""

    def mean(self, rows: RowColumns) -> Linearized:
        """Return each model's sum of its predictions, each times the share of its row."""
        pieces = (rows.take(span) for span in spans(len(rows), 8 * sum(self.shape)))
        return reduce(Linearized.plus, (self.predict(piece).summed(piece.shares) for piece in pieces))


@dataclass(frozen=True)
class LinkFits(Fits):
    """Models whose mean is a function of one linear predictor.

    Attributes
    ----------
    params : ndarray, shape (models, columns)
    inverse : InverseLink or None
        None for the identity.
    errors : bool
        Whether the derivatives are wanted.
    """

    params: FloatArray
    inverse: InverseLink | None
    errors: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.params), self.params.shape[1] if self.errors else 1

    def predict(self, rows: RowColumns) -> Linearized:
        return self._at(rows.exog, total_offset(rows.row_values), rows.levels)

    def mean(self, rows: RowColumns) -> Linearized:
        if self.inverse is not None:
            return super().mean(rows)
        offset = np.sum(rows.shares * total_offset(rows.row_values))
        return self._at((rows.shares @ rows.exog)[None], offset, summed(rows.levels, rows.shares))

    def _at(self, exog: FloatArray, offset: FloatArray | float, levels: Sparse | None) -> Linearized:
        eta, directions = self.params @ exog.T + offset, exog[None, :, None] if self.errors else None
        levels = levels if self.errors else None
        if self.inverse is None:
            return Linearized(eta[..., None], 1.0, directions, by_level=levels)
        value, slope, further = self.inverse(eta, self.errors)
        further = further[..., None] if isinstance(further, np.ndarray) else further
        return Linearized(value[..., None], slope[..., None], directions, further, scaled(levels, slope))


def inverse_of(link: links.Link) -> InverseLink:
    """Return the inverse of one of statsmodels' links."""

    def inverse(eta: FloatArray, errors: bool) -> tuple[FloatArray, FloatArray, float]:
        # Some of statsmodels' links differentiate numerically, and only along one axis.
        slope = np.reshape(link.inverse_deriv(eta.ravel()), eta.shape) if errors else np.ones(())
        return link.inverse(eta), slope, 0.0

    return inverse


@dataclass(frozen=True)
class ExpandedFits(LinkFits):
    """Models so close to a `centre` that their means over rows follow from Taylor's series about it.

    The series of the mean has two terms, whose coefficients are sums over the rows. So the cost is that of
    the rows plus that of the models, and not their product.
    """

    centre: FloatArray

    def mean(self, rows: RowColumns) -> Linearized:
        inverse, exog, shares = self.inverse, rows.exog, rows.shares
        assert inverse is not None
        eta = exog @ self.centre + total_offset(rows.row_values)
        value, d1, _ = inverse(eta, True)
        d2 = derivative(lambda at: inverse(at, True)[1], eta, _STEP)
        steps, at_centre = self.params - self.centre, (shares * d1) @ exog
        gradient = at_centre + steps @ (exog.T * (shares * d2) @ exog)
        means = shares @ value + np.vecdot(steps, at_centre + gradient) / 2
        return Linearized(means[:, None, None], 1.0, gradient[:, None, None])


class ResultFits(Fits):
    """One fitted result, whose adapter predicts. Derivatives are by parameters of unit covariance.

    Parameters
    ----------
    regressors, columns
        Its group, and those of the group's columns that rows will be given with. It holds some of them.
    cov : ndarray or None
        The covariance of all its parameters, if the derivatives are wanted.
    """

    def __init__(
        self, result: Result, regressors: Regressors, columns: IntArray, cov: FloatArray | None
    ) -> None:
        adapter, names = regressors.candidates.adapter, [regressors.names[column] for column in columns]
        self._result, self._adapter, self._outcomes = result, adapter, max(len(regressors.outcomes), 1)
        self._held = pd.Index(names).get_indexer(pd.Index(adapter.column_names(result.model)))
        self._second_part = {}
        if regressors.in_second_part(columns).any() and (part := fitted_second_part(result.model)):
            self._second_part[part.keyword] = pd.Index(names).get_indexer(pd.Index(part.headings or ()))
        self._params = np.asarray(result.params, dtype=np.float64).ravel(order="F")
        # A coefficient of exactly 0 was dropped as aliased, and its variance may be NaN.
        dropped = self._params == 0
        self._cov = None if cov is None else np.where(dropped | dropped[:, None], 0, cov)

    @property
    def shape(self) -> tuple[int, int]:
        return self._outcomes, self._params.size

    def predict(self, rows: RowColumns) -> Linearized:
        arguments = self._arguments(rows)

        def predict(params: FloatArray) -> FloatArray:
            return self._adapter.predict(self._result, params, *arguments)[None]

        value = predict(self._params)
        if value.shape[2] != self._outcomes:
            raise AicextError(f"{type(self._result.model).__name__}.predict must give one number per row.")
        if self._cov is None:
            return Linearized(value)
        return Linearized(value, 1.0, standardised_gradient(predict, self._params, self._cov))

    def mean(self, rows: RowColumns) -> Linearized:
        if self._root is None:
            return super().mean(rows)
        value, gradient = np.zeros(self._outcomes), np.zeros(self.shape)
        for piece in map(rows.take, spans(len(rows), 4 * self._outcomes + rows.exog.shape[1])):
            arguments = self._arguments(piece)
            if (more := self._adapter.mean_gradient(self._result, *arguments, piece.shares)) is None:
                return super().mean(rows)
            value += piece.shares @ self._adapter.predict(self._result, self._params, *arguments)
            gradient += more
        return Linearized(value[None, None], 1.0, (gradient @ self._root)[None, None])

    @cached_property
    def _root(self) -> FloatArray | None:
        return covariance_root(self._cov) if self._cov is not None and np.isfinite(self._cov).all() else None

    def own_variances(self, rows: RowColumns) -> FloatArray | None:
        """Return the variances of `predict`, if the adapter has a formula for them."""
        variances = []
        for piece in map(rows.take, spans(len(rows), self._outcomes * self._params.size)):
            variance = self._adapter.prediction_variance(self._result, *self._arguments(piece))
            if variance is None:
                return None
            variances.append(variance)
        return np.concatenate(variances)

    def _arguments(self, rows: RowColumns) -> tuple[FloatArray, Mapping[str, FloatArray]]:
        """Return the result's own columns, and its values by keyword with those of any second part."""
        # A user's class may refuse NaN. What rests on such rows is blanked afterwards.
        exog = np.where(np.isnan(rows.exog), 0, rows.exog)
        second_part = {keyword: exog[:, places] for keyword, places in self._second_part.items()}
        return exog[:, self._held], {**rows.row_values, **second_part}
