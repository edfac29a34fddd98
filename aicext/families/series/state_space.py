"""What `UnobservedComponents` and `VARMAX` share, as models that a Kalman filter evaluates."""

from contextlib import nullcontext

import numpy as np

from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import AicextError
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.series import common
from aicext.families.series.numerical import SeriesLikelihood


class StateSpaceLikelihood(SeriesLikelihood):
    """It works on `filtered`, a copy of the model, since evaluating one changes it."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        common.check_consecutive(self.model, "Fit it to the series with its NaN, which it treats as gaps.")
        self.filtered = _compat.state_space_copy(self.model)
        checks.check_unchanged(self.model, result.llf, self.filtered.loglike(self.given), slack=1e-3)
        # Otherwise the filter takes its variances to be steady at a point that jumps with the parameters.
        self.filtered.ssm.tolerance = 0

    def loglike(self, params: FloatArray) -> float:
        return float(self.filtered.loglike(params))

    def params(self, point: FloatArray) -> FloatArray:
        return np.asarray(self.filtered.transform_params(point))

    def point(self, params: FloatArray) -> FloatArray:
        return np.asarray(self.filtered.untransform_params(params))

    def result_at(self, params: FloatArray) -> Result:
        model = self.filtered
        fixed = {name: params[self.names.index(name)] for name in self.result.fixed_params}
        with model.fix_params(fixed) if fixed else nullcontext():
            return model.smooth(params, includes_fixed=True, cov_type=self.result.cov_type)


def given_initial_state(model: Model) -> AicextError:
    """The error for a likelihood that depends on more than the data and the parameters."""
    return AicextError(
        f"This {type(model).__name__} starts from a state that was given to it, as by initialization= or "
        "extend(). Fit it to the whole series with the default initialization."
    )
