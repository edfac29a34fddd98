"""What models of a location and a scale share."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray
from aicext.errors import AicextError
from aicext.mle.density import Density
from aicext.mle.regression import Regression
from aicext.models.base import RowwiseModel
from aicext.models.inputs import Inputs, as_numbers, finite, fixed_number, read
from aicext.models.results import RowwiseResults


class LocationScaleModel(RowwiseModel):
    """A response that is a location, linear in `exog`, plus a scale times standard noise."""

    _density: ClassVar[Density]
    _regression_class: ClassVar[type[Regression]] = Regression

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        *,
        loc: float | None = None,
        scale: float | None = None,
    ) -> None:
        self._set_up(read(endog, exog), exog is None, loc, scale)
        self._init_keys = ["loc", "scale"]

    def _set_up(self, inputs: Inputs, intercept_only: bool, loc: float | None, scale: float | None) -> None:
        self.loc = None if loc is None else fixed_number(loc, "loc")
        self.scale = None if scale is None else fixed_number(scale, "scale")
        if self.scale is not None and self.scale <= 0:
            raise AicextError(f"scale must be positive, or None to estimate it, not {scale!r}.")
        self._free_scale = scale is None
        what = f"The response {inputs.name!r}"
        endog = finite(as_numbers(inputs.endog, what), what)
        super().__init__(inputs, endog, intercept_only=intercept_only, fixed=None if loc is None else "loc")

    def _parameter_names(self) -> list[str]:
        names, scale = self.column_names[: self._width], "scale"
        while scale in names:
            scale += "_"
        return [*names, scale] if self._free_scale else names

    def _regression(self, columns: FloatArray) -> Regression:
        nobs = len(columns)
        # A fixed location is an offset, and a fixed scale the same precision weight on every row.
        return self._regression_class(
            self._density,
            self.endog,
            (columns, np.ones((nobs, self.k_extra))),
            offset=None if self.loc is None else np.full(nobs, self.loc),
            weights=self._row_weights if self.scale is None else np.full(nobs, self.scale**-2),
            freq=self._freq,
        )

    def _scale_at(self, conditioned: FloatArray) -> float:
        return float(np.exp(conditioned[-1])) if self.scale is None else self.scale

    def _units(self, peak: FloatArray) -> FloatArray:
        return np.append(np.full(self._basis.kept.size, self._scale_at(peak)), np.ones(self.k_extra))

    def predict(self, params: ArrayLike, exog: ArrayLike | None = None) -> FloatArray:
        """Return the location of each row of `exog`, or of the fitted rows."""
        return self._new_columns(exog) @ self._checked(params)[: self._width] + (self.loc or 0.0)


class LocationScaleResults(RowwiseResults):
    """The fit of a location and a scale.

    As elsewhere in statsmodels the attribute `scale` is a squared scale; the scale itself ends `params`.
    """

    def _dispersion(self) -> float:
        return float(self.model._scale_at(self._peak) ** 2)

    def _location(self, columns: FloatArray) -> FloatArray:
        # Conditioned columns keep the digits that huge coefficients of opposite sign would cancel.
        basis = self.model._basis
        return np.asarray(basis.apply(columns) @ self._peak[: basis.kept.size] + (self.model.loc or 0.0))

    def _location_variance(self, columns: FloatArray) -> FloatArray:
        conditioned = self.model._basis.apply(columns)
        rank = conditioned.shape[1]
        return np.asarray((conditioned @ self._conditioned_cov[:rank, :rank] * conditioned).sum(axis=1))

    @property
    def fittedvalues(self) -> FloatArray | pd.Series[float]:
        """The location of each fitted row."""
        return self.predict()

    @property
    def resid(self) -> FloatArray:
        """The response less `fittedvalues`."""
        return np.asarray(self.model.endog - self.fittedvalues)

    def predict(self, exog: Any = None, transform: bool = True) -> FloatArray | pd.Series[float]:
        """Return the location of each new row, or of the fitted rows; NaN where a value is missing.

        With ``transform=False`` a model made from a formula takes the columns of its design.
        """
        columns, labels = self._new_rows(exog, transform)
        location = self._location(columns)
        return location if labels is None else pd.Series(location, labels)
