"""Whether a GLM's data have changed since it was fitted.

statsmodels shares the caller's arrays and keeps no copy to compare with. But a fit records a deviance or a
scale, and the present data must still give that number at the fit's estimates.
"""

import numpy as np
from statsmodels.genmod import families

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, Model, Result
from aicext.families.adapter import checks
from aicext.families.adapter.stock import has_fixed_scale
from aicext.families.glm.densities import density_of


def check_data_unchanged(result: Result, family: families.Family) -> None:
    """Refuse a fit whose record no longer follows from its data. `family` is a private copy of its own."""
    model = result.model
    family.n = model.n_trials
    with np.errstate(all="ignore"):
        mean = np.asarray(model.predict(checks.params_of(result)))
        deviance = family.deviance(model.endog, mean, model.var_weights, model.freq_weights)
        pearson = np.sum(model.iweights * (model.endog - mean) ** 2 / family.variance(mean))
    if not density_of(model.family).has_dispersion:
        # The first two entries are from before the first iteration.
        history = getattr(result, "fit_history", {}).get("deviance", [])
        if len(history) > 2 and np.isfinite(deviance):
            checks.check_unchanged(model, history[-1], deviance, slack=1e-3 + 1e-7 * deviance)
    elif not has_fixed_scale(result) and np.isfinite([pearson, deviance, result.scale]).all():
        # The result does not say from which of the two statistics its scale was estimated.
        recorded = result.scale * result.df_resid
        nearer = min(pearson, deviance, key=lambda statistic: abs(statistic - recorded))
        rounding = _rounding_squares(model, family, mean)
        slack = 1e-5 * recorded + 2 * np.sqrt(recorded * rounding) + rounding
        checks.check_unchanged(model, recorded, nearer, slack=slack)


def _rounding_squares(model: Model, family: families.Family, mean: FloatArray) -> float:
    """Return a bound on Pearson's χ² of the rounding errors in `mean`, which grow where columns cancel."""
    # A change of 1 in the predictor can move each coefficient by this much.
    gains = np.linalg.norm(QRFactor.of(model.exog).basis.to_original, axis=1)
    with np.errstate(all="ignore"):
        predictor = family.link(mean)
        terms = np.abs(predictor) + np.abs(model.exog) @ gains * predictor.std()
        error = 1e-15 * terms / family.link.deriv(mean)
        return float(np.nansum(model.iweights * error**2 / family.variance(mean)))
