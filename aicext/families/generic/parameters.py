"""Which parameters of a user's own model are the coefficients of its columns, and what follows from that.

They are those that bear the columns' names in ``exog_names``, as in statsmodels' own summary. The likelihood
does not depend on this being right: it serves for good starts and well-conditioned directions. Only where
columns are aliased does k rest on it, and there it is checked.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from statsmodels.base.data import handle_data

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, IntArray, Model
from aicext.errors import AicextError
from aicext.families.adapter import checks
from aicext.mle.differences import Objective


def first_coefficient(model: Model) -> int:
    """Return where the columns' names begin in ``exog_names``: at the start, unless the class moved them."""
    columns = handle_data(model.data.orig_endog, model.data.orig_exog, "none", False).xnames
    names = list(model.exog_names)
    return next((first for first in range(len(names)) if names[first : first + len(columns)] == columns), 0)


@dataclass(frozen=True, eq=False)
class ParameterLayout:
    """The places of a model's coefficients among its parameters.

    Attributes
    ----------
    exog : ndarray, shape (n, p)
        The design; without columns if the model has none, or only a placeholder of zeros.
    places : ndarray of int, shape (equations, p)
        One row for each linear predictor that is known: none if there are fewer parameters than columns.
    size : int
        The number of parameters.
    """

    exog: FloatArray
    places: IntArray
    size: int

    @classmethod
    def of(cls, model: Model, size: int) -> ParameterLayout:
        """Read the layout of a model that has been fitted, and so has named its `size` parameters."""
        if model.exog is None or not np.any(model.exog):
            return cls(np.empty((len(model.endog), 0)), np.empty((0, 0), dtype=np.intp), size)
        checks.check_finite(model, design=model.exog)
        places = first_coefficient(model) + np.arange(model.exog.shape[1])[None]
        return cls(np.asarray(model.exog, dtype=np.float64), places[places[:, -1] < size], size)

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

    @property
    def directions(self) -> FloatArray:
        """A well-conditioned basis of the parameters, less the coefficients of aliased columns."""
        identity = np.eye(self.size)
        equations = [identity[:, places] @ self._factor.basis.to_original for places in self.places]
        return np.hstack([*equations, identity[:, self.others]])

    def with_every_aliased_equation(
        self, loglike: Objective, params: FloatArray, class_name: str
    ) -> ParameterLayout:
        """Return the layout that gives the right k where columns are aliased, or refuse.

        Coefficients can move along a null vector of the design with no change in the likelihood. The named
        ones must pass that test. Any other run of parameters that does belongs to a further linear predictor,
        such as that of a scale, and loses its aliased columns too.
        """
        aliased, llf = ~self._factor.independent(), loglike(params)
        if not (aliased.any() and np.isfinite(llf)):
            return self
        sizes = self._factor.norms / np.sqrt(len(self.exog))
        null_vector = aliased / sizes - self._least_squares(self.exog @ (aliased / sizes))

        def is_equation(places: IntArray) -> bool:
            moved = params.copy()
            moved[places] += (1 + np.abs(params[places]) @ sizes) * null_vector
            return abs(loglike(moved) - llf) < 1e-7 * (1 + abs(llf))

        if not (self.places.size and is_equation(self.places[0])):
            raise AicextError(
                f"This {class_name} has aliased columns, and the parameters that bear their names are not "
                "simply their coefficients, so k is not known. Drop the redundant columns."
            )
        equations = self.places
        for places in np.lib.stride_tricks.sliding_window_view(np.arange(self.size), aliased.size):
            if not np.isin(places, equations).any() and is_equation(places):
                equations = np.vstack([equations, places])
        return replace(self, places=equations)

    def without_aliased(self, params: FloatArray) -> FloatArray:
        """Return parameters with the same predictors, and 0 for aliased columns."""
        params = params.copy()
        if self._factor.basis.kept.size < self.exog.shape[1]:
            for places in self.places:
                params[places] = self._least_squares(self.exog @ params[places])
        return params

    def guesses(self, endog: FloatArray, params: FloatArray) -> list[FloatArray]:
        """Return starts on the data's own scale, since a class's own are often 0.1 for everything.

        The coefficients are least squares on the response or its log. The other parameters are those of
        `params`, or else each in turn is taken for a standard deviation, its log or a variance.
        """
        if endog.ndim > 1 or endog.dtype.kind not in "biuf" or not self.places.size:
            return []
        targets, others = [endog.astype(np.float64)], self.others
        if endog.min() >= 0 and endog.any():
            targets.append(np.log(endog + 0.1 * endog.mean()))
        guesses = []
        for target in targets:
            guess = params.copy()
            guess[self.places[0]] = self._least_squares(target)
            guesses.append(guess.copy())
            spread = np.sqrt(np.mean((target - self.exog @ guess[self.places[0]]) ** 2)) or 1.0
            # The rest are 1, as suits shapes, or 0, as suits the coefficients of another predictor.
            for scale, rest, place in product((spread, np.log(spread), spread**2), (1, 0), others):
                guess[others], guess[place] = rest, scale
                guesses.append(guess.copy())
        return guesses

    def _least_squares(self, target: FloatArray) -> FloatArray:
        return np.asarray(self._factor.basis.to_original @ (target @ self.conditioned) / len(target))
