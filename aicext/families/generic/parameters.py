"""Which parameters of a user's own model are the coefficients of its columns, and what follows from that."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, IntArray, Model
from aicext.errors import AicextError
from aicext.families.adapter import checks
from aicext.mle.numerical import finite_or_lowest


@dataclass(frozen=True, eq=False)
class ParameterLayout:
    """The places of a model's coefficients among its parameters.

    Attributes
    ----------
    exog : ndarray, shape (n, p)
        The design; without columns if the model has none, or only a placeholder of zeros.
    places : ndarray of int, shape (equations, p)
        No rows if the likelihood is not one of linear predictors.
    size : int
        The number of parameters.
    """

    exog: FloatArray
    places: IntArray
    size: int

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model, params: FloatArray) -> ParameterLayout:
        """Find the run of parameters that undoes a change in the columns' units. `params` is any point."""
        if model.exog is None or not np.any(model.exog):
            return cls(np.empty((len(model.endog), 0)), np.empty((0, 0), dtype=np.intp), params.size)
        checks.check_finite(model, design=model.exog)
        exog = np.asarray(model.exog, dtype=np.float64)
        width, size = exog.shape[1], params.size
        # A coefficient of 0 would not show the change.
        point = np.where(params == 0, 0.1 / (size + np.abs(exog).max()), params)
        if not np.isfinite(model.loglike(point)):
            model = _with_units(model, 1 / (1 + np.abs(exog).max(axis=0)))
        units, llf = 1 + np.arange(1, width + 1) / width, model.loglike(point)
        rescaled = finite_or_lowest(_with_units(model, units).loglike)
        found, least = np.empty((0, width), dtype=np.intp), 1e-7 * (1 + abs(llf))
        for equations in range(1, size // width + 1):
            for first in range(size - equations * width + 1):
                places, moved = first + np.arange(equations * width).reshape(equations, width), point.copy()
                moved[places] /= units
                if (change := abs(rescaled(moved) - llf)) < least:
                    found, least = places, change
        return cls(exog, found, size)

    @cached_property
    def _factor(self) -> QRFactor:
        return QRFactor.of(self.exog)

    @property
    def conditioned(self) -> FloatArray:
        """The design as orthogonal columns."""
        return self._factor.basis.apply(self.exog)

    @property
    def others(self) -> IntArray:
        """The places of the parameters that are no coefficients. They are the last of the `directions`."""
        return np.setdiff1d(np.arange(self.size), self.places)

    def directions(self, model: Model) -> FloatArray:
        """Return a well-conditioned basis of the free parameters, or refuse if their number is not known."""
        basis, identity = self._factor.basis, np.eye(self.size)
        if basis.kept.size < self.exog.shape[1] and not self.places.size:
            raise AicextError(
                f"This {type(model).__name__} has aliased columns, and its parameters are not simply their "
                "coefficients, so k is not known. Drop the redundant columns."
            )
        equations = [identity[:, places] @ basis.to_original for places in self.places]
        return np.hstack([*equations, identity[:, self.others]])

    def without_aliased(self, params: FloatArray) -> FloatArray:
        """Return parameters with the same predictors, and 0 for aliased columns."""
        params = params.copy()
        if self._factor.basis.kept.size < self.exog.shape[1]:
            for places in self.places:
                params[places] = self._least_squares(self.exog @ params[places])
        return params

    def guess(self, model: Model, params: FloatArray) -> list[FloatArray]:
        """Return any start on the data's own scale: least squares, then a scale or the rest of `params`."""
        endog, others = np.asarray(model.endog), self.others
        if endog.ndim > 1 or endog.dtype.kind not in "biuf" or not self.places.size:
            return []
        targets = [endog.astype(np.float64)]
        if endog.min() >= 0 and endog.any():
            targets.append(np.log(endog + 0.1 * endog.mean()))
        guesses = []
        for target in targets:
            guess = params.copy()
            guess[self.places[0]] = self._least_squares(target)
            guesses.append(guess.copy())
            spread = np.sqrt(np.mean((target - self.exog @ guess[self.places[0]]) ** 2)) or 1.0
            for scale in (spread, np.log(spread), spread**2):
                for places in self.places[1:]:
                    guess[places] = self._least_squares(np.full(endog.size, scale))
                for values in 1 + (scale - 1) * np.eye(max(others.size, 1)):
                    guess[others] = values[: others.size]
                    guesses.append(guess.copy())
        return [max(guesses, key=finite_or_lowest(model.loglike))]

    def _least_squares(self, target: FloatArray) -> FloatArray:
        return np.asarray(self._factor.basis.to_original @ (target @ self.conditioned) / len(target))


def _with_units(model: Model, units: FloatArray) -> Model:
    """Return the model with rescaled columns, under whatever names it keeps them."""
    twin = copy.copy(model)
    for name, value in vars(model).items():
        if getattr(value, "shape", None) == model.exog.shape and np.array_equal(value, model.exog):
            vars(twin)[name] = value * units
    return twin
