"""Sandwich estimates of the covariance of the parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from statsmodels.base.covtype import descriptions
from statsmodels.stats import sandwich_covariance

from aicext._utils.types import FloatArray, IntArray
from aicext.design import UsedRows
from aicext.errors import AicextError, check_choice, check_count, suggestion
from aicext.families.adapter.clustered import SURVEY, independent_units  # noqa: F401

_KEYWORDS = {
    "nonrobust": (),
    "HC0": (),
    "HC1": (),
    "HC2": (),
    "HC3": (),
    "cluster": ("groups", "use_correction", "df_correction"),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction"),
}


def known_type(cov_type: str, keywords: Mapping[str, Any]) -> str:
    """Return the usual spelling of `cov_type`, or refuse it or its keywords."""
    name = {name.lower(): name for name in _KEYWORDS}.get(str(cov_type).lower(), cov_type)
    check_choice("cov_type", name, _KEYWORDS)
    allowed = _KEYWORDS[name]
    for keyword in keywords:
        if keyword not in allowed:
            raise AicextError(
                f"cov_type={name!r} takes no {keyword!r} in cov_kwds.{suggestion(keyword, allowed)}"
            )
    if allowed and allowed[0] not in keywords:
        raise AicextError(f"cov_type={name!r} needs cov_kwds={{{allowed[0]!r}: ...}}.")
    return name


def clustered_meat(scores: FloatArray, freq: FloatArray, clusters: IntArray) -> FloatArray:
    """Return the cross products of the clusters' total scores.

    `scores` has shape (n, k), or (n, fits, k) for one matrix per fit, and is not times `freq`.
    """
    membership = sparse.csr_array((freq, (clusters, np.arange(freq.size))))
    totals = (membership @ scores.reshape(freq.size, -1)).reshape(membership.shape[0], *scores.shape[1:])
    totals = np.moveaxis(totals, 0, -2)
    return np.asarray(totals.mT @ totals)


def cluster_correction(
    clusters: IntArray, nobs: float, coefficients: ArrayLike, *, sampled: bool = False
) -> FloatArray:
    """Return the small-sample factor of statsmodels and Stata; with sampling weights, that of R's survey."""
    groups, spare = clusters.max() + 1, nobs - np.asarray(coefficients, dtype=np.float64)
    rows = np.ones_like(spare) if sampled else (nobs - 1) / np.where(spare > 0, spare, np.nan)
    return np.asarray(groups / (groups - 1) * rows)


def group_columns(groups: Any, rows: UsedRows) -> pd.DataFrame:
    """Return the one or two columns of ``cov_kwds["groups"]`` on the rows that a model holds."""
    if isinstance(groups, list | tuple) and len(groups) == 2 and np.ndim(groups[0]) == 1:
        return pd.DataFrame(
            {place: np.asarray(rows.match(way, "groups")) for place, way in enumerate(groups)}
        )
    return pd.DataFrame(rows.match(groups, "groups"))


@dataclass(frozen=True)
class Meat:
    """The estimated covariance of the total score, with its description and the number of clusters."""

    matrix: FloatArray
    description: str
    n_groups: int | None = None


@dataclass(frozen=True)
class Scores:
    """The rows' scores at a maximum, and what the small-sample corrections need.

    Attributes
    ----------
    values : ndarray, shape (n, k)
        Not times `freq`.
    coefficients : int
        How many parameters are regression coefficients; they come first.
    leverage : callable
        Returns the diagonal of the hat matrix, or refuses.
    """

    values: FloatArray
    freq: FloatArray
    coefficients: int
    rows: UsedRows
    leverage: Callable[[], FloatArray]

    def meat(self, cov_type: str, keywords: Mapping[str, Any]) -> Meat:
        """Return the filling of the sandwich, with the corrections that statsmodels' OLS makes."""
        if cov_type == "cluster":
            return self._clustered(keywords["groups"], keywords.get("use_correction", True))
        if cov_type == "HAC":
            kernel = keywords.get("kernel", keywords.get("weights_func", "bartlett"))
            return self._serial(keywords["maxlags"], kernel, bool(keywords.get("use_correction", False)))
        values = self.values * np.sqrt(self.freq)[:, None]
        if cov_type in ("HC2", "HC3"):
            spare = 1 - self.leverage()
            if spare.min() < 1e-10:
                raise AicextError(
                    f"{cov_type} divides by 1 − leverage, which is 0 for {(spare < 1e-10).sum()} of the rows "
                    "(such as the only row of a level). Use cov_type='HC1', or remove those rows."
                )
            values[:, : self.coefficients] /= (spare if cov_type == "HC3" else np.sqrt(spare))[:, None]
        return Meat(
            values.T @ values * (self._inflation() if cov_type == "HC1" else 1), descriptions[cov_type]
        )

    def _inflation(self) -> float:
        return self._nobs() / (self._nobs() - self.coefficients)

    def _nobs(self) -> float:
        nobs = float(self.freq.sum())
        if nobs <= self.coefficients:
            raise AicextError("No rows are left over for a small-sample correction. Use cov_type='HC0'.")
        return nobs

    def _clustered(self, groups: Any, correct: bool) -> Meat:
        ways = [pd.factorize(way)[0] for _, way in group_columns(groups, self.rows).items()]
        if len(ways) > 2 or any(codes.min() < 0 or codes.max() == 0 for codes in ways):
            raise AicextError(
                "groups must be one or two columns, each with several clusters and none missing."
            )
        matrix = np.sum([self._one_way(codes, correct) for codes in ways], axis=0)
        if len(ways) == 2:
            matrix -= self._one_way(pd.factorize(ways[0] * (ways[1].max() + 1) + ways[1])[0], correct)
        return Meat(matrix, descriptions["cluster"], min(int(codes.max()) + 1 for codes in ways))

    def _one_way(self, codes: IntArray, correct: bool) -> FloatArray:
        correction = cluster_correction(codes, self._nobs(), self.coefficients) if correct else 1.0
        return clustered_meat(self.values, self.freq, codes) * correction

    def _serial(self, maxlags: int, kernel: str | Callable[[int], FloatArray], correct: bool) -> Meat:
        check_count("maxlags", maxlags, least=0)
        if (self.freq != 1).any():
            raise AicextError("cov_type='HAC' needs one row per period. Repeat rows instead of freq_weights.")
        if not callable(kernel):
            check_choice("kernel", kernel, sandwich_covariance.kernel_dict)
            kernel = sandwich_covariance.kernel_dict[kernel]
        matrix = sandwich_covariance.S_hac_simple(self.values, maxlags, kernel)
        description = descriptions["HAC"].format(maxlags=maxlags, correction="with" if correct else "without")
        return Meat(matrix * (self._inflation() if correct else 1), description)
