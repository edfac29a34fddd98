"""What an averaged prediction returns: means, standard errors and intervals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray
from aicext.errors import AicextError, check_alpha


def normal_quantile(alpha: float) -> float:
    """Return z for a two-sided interval of level 1 − `alpha`."""
    check_alpha(alpha)
    return float(-special.ndtri(alpha / 2))


@dataclass(frozen=True, eq=False)
class AveragedPrediction:
    """Averaged predictions with their uncertainty, the doubt about the model included.

    Attributes
    ----------
    predicted_mean : ndarray
    se_mean : ndarray
        The unconditional standard error, √Σ w (se² + d²).
    se_adjusted : ndarray
        The same with each model's se times t/z. Intervals use this one.
    se_obs : ndarray or None
        For normal linear models, the adjusted standard error of a new observation.
    row_labels : Index
        The rows; for a response of labels, each row and label.
    """

    predicted_mean: FloatArray
    se_mean: FloatArray
    se_adjusted: FloatArray
    se_obs: FloatArray | None
    row_labels: pd.Index[Any]
    _range: tuple[float, float]
    _link: links.Link

    def conf_int(self, alpha: float = 0.05, *, obs: bool = False) -> FloatArray:
        """Return limits of level 1 − `alpha` for each mean, or with `obs` for a new observation.

        Those of a bounded mean are made on the scale of its link, so that they stay within the bounds.
        """
        mean, sides = self.predicted_mean[:, None], normal_quantile(alpha) * np.array([-1.0, 1.0])
        if obs:
            if self.se_obs is None:
                raise AicextError(
                    "An interval for a new observation needs normal linear models on the scale of their left "
                    "side and, if they are weighted, weights= for the new rows."
                )
            return np.asarray(mean + sides * self.se_obs[:, None])
        half, (low, high) = sides * self.se_adjusted[:, None], self._range
        limits = mean + half
        inside = (self.predicted_mean > low) & (self.predicted_mean < high)
        centre = self.predicted_mean[inside]
        # By the delta method, the half-width on the scale of the link is the mean's times its derivative.
        with np.errstate(over="ignore"):
            for side in (0, 1):
                shift = half[inside, side] * self._link.deriv(centre)
                limits[inside, side] = self._link.inverse(self._link(centre) + shift)
        return np.asarray(limits.clip(low, high))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``mean``, ``mean_se``, ``mean_ci_lower``, ``mean_ci_upper`` and any ``obs_ci_*``."""
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for name in ("mean",) if self.se_obs is None else ("mean", "obs"):
            columns[f"{name}_ci_lower"], columns[f"{name}_ci_upper"] = self.conf_int(
                alpha, obs=name == "obs"
            ).T
        return pd.DataFrame(columns, index=self.row_labels)

    def __repr__(self) -> str:
        return repr(self.summary_frame())
