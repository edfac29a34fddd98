"""The robust covariances that ``fit(cov_type=...)`` offers, with the corrections of statsmodels' OLS."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.covtype import descriptions
from statsmodels.stats.sandwich_covariance import S_hac_simple, kernel_dict

from aicext._utils.types import FloatArray, IntArray
from aicext.design import UsedRows
from aicext.errors import AicextError, check_choice, check_count
from aicext.families.adapter.arguments import check_keywords
from aicext.mle.sandwich import cluster_correction, sandwich

# The keywords of each type. The first is required.
_KEYWORDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["nonrobust", "HC0", "HC1", "HC2", "HC3"], ()),
    "cluster": ("groups", "use_correction", "df_correction"),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction"),
}
_SPELLINGS = {name.lower(): name for name in _KEYWORDS}


def known_type(cov_type: str, cov_kwds: Mapping[str, Any]) -> str:
    """Return the usual spelling of `cov_type`, or refuse it or its keywords."""
    name = _SPELLINGS.get(str(cov_type).lower(), cov_type)
    check_choice("cov_type", name, _KEYWORDS)
    allowed = _KEYWORDS[name]
    check_keywords(f"cov_kwds of cov_type={name!r}", cov_kwds, allowed)
    if allowed and allowed[0] not in cov_kwds:
        raise AicextError(f"cov_type={name!r} needs cov_kwds={{{allowed[0]!r}: ...}}.")
    return name


def group_columns(groups: Any, rows: UsedRows) -> pd.DataFrame:
    """Return the one or two columns of ``cov_kwds["groups"]`` on the rows that a model holds."""
    if isinstance(groups, list | tuple) and len(groups) == 2 and np.ndim(groups[0]) == 1:
        groups = {place: np.asarray(rows.match(way, "groups")) for place, way in enumerate(groups)}
        return pd.DataFrame(groups, rows.labels)
    return pd.DataFrame(np.array(rows.match(groups, "groups")), rows.labels)


@dataclass(frozen=True)
class RobustCovariance:
    """The parts of the sandwich at one maximum, in conditioned parameters.

    Attributes
    ----------
    bread : ndarray, shape (k, k)
        The inverse information.
    gradients : ndarray, shape (n, k)
        Each row's gradient, not times `freq`.
    n_coefficients : int
        How many parameters are regression coefficients. They come first.
    leverage : callable
        Returns the diagonal of the hat matrix, or refuses.
    """

    bread: FloatArray
    gradients: FloatArray
    freq: FloatArray
    n_coefficients: int
    leverage: Callable[[], FloatArray]

    def of_type(self, cov_type: str, cov_kwds: Mapping[str, Any]) -> tuple[FloatArray, str]:
        """Return a covariance and its description. Any groups must come from `group_columns`."""
        if cov_type == "cluster":
            covariance = self._clustered(cov_kwds["groups"], cov_kwds.get("use_correction", True))
            return covariance, descriptions[cov_type]
        if cov_type == "HAC":
            maxlags, correct = cov_kwds["maxlags"], cov_kwds.get("use_correction", False)
            covariance = self._serial(
                maxlags, cov_kwds.get("kernel", cov_kwds.get("weights_func", "bartlett"))
            )
            description = descriptions[cov_type].format(
                maxlags=maxlags, correction="with" if correct else "without"
            )
            return covariance * (self._inflation() if correct else 1), description
        gradients = self.gradients if cov_type in ("HC0", "HC1") else self._for_leverage(cov_type)
        covariance = sandwich(self.bread, gradients, self.freq)
        return covariance * (self._inflation() if cov_type == "HC1" else 1), descriptions[cov_type]

    def _for_leverage(self, cov_type: str) -> FloatArray:
        """Enlarge the coefficients' gradients, since a row pulls the fit towards itself by its leverage."""
        remaining = 1 - self.leverage()
        if exact := np.count_nonzero(remaining < 1e-10):
            raise AicextError(
                f"{cov_type} divides by 1 − leverage, which is 0 for {exact} of the rows "
                "(such as the only row of a level). Use cov_type='HC1', or remove those rows."
            )
        gradients = self.gradients.copy()
        gradients[:, : self.n_coefficients] /= (remaining if cov_type == "HC3" else np.sqrt(remaining))[
            :, None
        ]
        return gradients

    def _inflation(self) -> float:
        return self._nobs() / (self._nobs() - self.n_coefficients)

    def _nobs(self) -> float:
        nobs = float(self.freq.sum())
        if nobs <= self.n_coefficients:
            raise AicextError("No rows are left over for a small-sample correction. Use cov_type='HC0'.")
        return nobs

    def _clustered(self, groups: pd.DataFrame, correct: bool) -> FloatArray:
        first, *others = ways = [pd.factorize(way)[0] for _, way in groups.items()]
        if len(ways) > 2 or any(codes.min() < 0 or codes.max() == 0 for codes in ways):
            raise AicextError(
                "groups must be one or two columns, each with several clusters and none missing."
            )
        covariance = self._one_way(first, correct)
        for second in others:
            # Pairs of rows that share both clusters would count twice (Cameron, Gelbach and Miller, 2011).
            both = pd.factorize(first * (second.max() + 1) + second)[0]
            covariance += self._one_way(second, correct) - self._one_way(both, correct)
        return covariance

    def _one_way(self, codes: IntArray, correct: bool) -> FloatArray:
        correction = cluster_correction(codes, self._nobs(), self.n_coefficients) if correct else 1.0
        return sandwich(self.bread, self.gradients, self.freq, codes) * correction

    def _serial(self, maxlags: int, kernel: str | Callable[[int], FloatArray]) -> FloatArray:
        check_count("maxlags", maxlags, least=0)
        if (self.freq != 1).any():
            raise AicextError("cov_type='HAC' needs one row per period. Repeat rows instead of freq_weights.")
        if not callable(kernel):
            check_choice("kernel", kernel, kernel_dict)
            kernel = kernel_dict[kernel]
        return np.asarray(S_hac_simple(self.gradients @ self.bread, maxlags, kernel))
