"""The independent units of the rows."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aicext._utils.types import IntArray, Model, Result
from aicext.design import UsedRows, as_frame
from aicext.engines.fitted import FittedCandidate
from aicext.engines.protocol import CandidateSet, Engine
from aicext.errors import AicextError, suggestion
from aicext.families.adapter import Observations
from aicext.families.adapter.clustered import SURVEY, independent_units
from aicext.families.adapter.weights import sampling_weights
from aicext.models.base import RowwiseModel
from aicext.models.covariance import group_columns


def cluster_codes(values: Any) -> IntArray:
    """Number the clusters from 0, in order of appearance."""
    if np.ndim(values) != 1:
        raise AicextError("cluster= takes one label per row. Combine several columns into one first.")
    codes, labels = pd.factorize(np.asarray(values))
    if (codes < 0).any():
        raise AicextError(f"cluster= is missing on {(codes < 0).sum():,} rows. Give every row its cluster.")
    if len(labels) < 2:
        raise AicextError("cluster= has a single value, so there are no independent units to compare.")
    return codes


def clusters_of(fits: CandidateSet, cluster: Any, data: Any = None) -> IntArray:
    """Return the cluster of each row of `fits`, from a column's name or from one value per row.

    The values may be for the rows used, or for all the rows of the data. A Series is matched by label.
    """
    if isinstance(cluster, str):
        cluster = _column(fits, cluster, data)
    if not isinstance(cluster, pd.Series):
        cluster = np.asarray(cluster)
    if cluster.ndim != 1:
        raise AicextError("cluster= takes one label per row. Combine several columns into one first.")
    if isinstance(fits, Engine):
        return cluster_codes(fits.subject.design.used_rows.match(cluster, "cluster="))
    return cluster_codes(on_rows(cluster, fits.containing(None).model, fits.observations))


def is_sampled(fits: CandidateSet) -> bool:
    """Tell whether the rows have sampling weights."""
    if isinstance(fits, Engine):
        return fits.subject.spec.sampling is not None
    return sampling_weights(fits.containing(None).model) is not None


def with_clusters(fits: CandidateSet, clusters: IntArray) -> CandidateSet:
    """Return the same fits with clustered standard errors, unless they have a ``cov_type`` of their own."""
    if isinstance(fits, Engine):
        subject = fits.subject
        same = subject.clusters is not None and np.array_equal(subject.clusters, pd.factorize(clusters)[0])
        if same or "cov_type" in subject.spec.fit_kwargs:
            return fits
        engine = copy.copy(fits)
        engine.subject = replace(subject, spec=replace(subject.spec, cluster=clusters))
        return engine
    assert isinstance(fits, FittedCandidate)
    if _cov_type(fits) not in ("nonrobust", SURVEY):
        return fits
    return fits.reporting(fits.adapter.with_clusters(fits.containing(None), clusters))


def implied_clusters(fits: CandidateSet) -> IntArray | None:
    """Return the units that a ``cov_type`` names, or raise if it allows for dependence without any."""
    cov_type = _cov_type(fits)
    clusters = independent_units(cov_type, _groups(fits))
    if clusters is None or (cov_type == SURVEY and clusters.max() + 1 == clusters.size):
        return None
    return cluster_codes(clusters)


def standard_errors(fits: CandidateSet) -> str:
    """Name the kind of standard error that the fits have; "" for the model's own."""
    cov_type = _cov_type(fits)
    if is_sampled(fits):
        return "design-based sandwich"
    if cov_type == "cluster" or (isinstance(fits, Engine) and fits.subject.spec.sandwich):
        return "clustered"
    return "" if cov_type == "nonrobust" else cov_type


def _cov_type(fits: CandidateSet) -> str:
    if isinstance(fits, Engine):
        return str(fits.subject.spec.fit_kwargs.get("cov_type", "nonrobust"))
    return str(getattr(_covariance_owner(fits), "cov_type", "nonrobust"))


def _covariance_owner(fits: CandidateSet) -> Result:
    """Return the result that records the kind of covariance: for a constrained fit, that of its free part."""
    result = fits.containing(None)
    return getattr(result, "results_constrained", result)


def _groups(fits: CandidateSet) -> pd.DataFrame | None:
    """Return ``cov_kwds["groups"]``, with one row per observation."""
    if isinstance(fits, Engine):
        groups = (fits.subject.fit_kwargs().get("cov_kwds") or {}).get("groups")
        return None if groups is None else pd.DataFrame(groups)
    result, seen = _covariance_owner(fits), fits.observations
    groups = (getattr(result, "cov_kwds", None) or {}).get("groups")
    if groups is None:
        return None
    if isinstance(result.model, RowwiseModel):
        return group_columns(groups, result.model._rows)
    # statsmodels matches groups by position, to rows among which those of zero weight remain.
    columns = pd.DataFrame(np.asarray(groups))
    if seen.kept is None or len(columns) == len(seen.response):
        return columns
    return columns.loc[np.delete(seen.kept, getattr(result.model.data, "missing_row_idx", []))]


def _column(fits: CandidateSet, name: str, data: Any) -> Any:
    if data is None and isinstance(fits, Engine):
        values = fits.subject.design.column(name)
        if values is not None:
            return values
    elif data is None:
        data = getattr(fits.containing(None).model.data, "frame", None)
    frame = pd.DataFrame() if data is None else as_frame(data)
    if name not in frame.columns:
        raise AicextError(
            f"cluster={name!r} is not among the columns that were kept with the fit."
            f"{suggestion(name, frame.columns)} Give the values themselves, as in cluster=data[{name!r}]."
        )
    return frame[name]


def on_rows(values: Any, model: Model, seen: Observations) -> NDArray[Any]:
    """Return one value for each row of a fitted model, which may have lost rows of its data."""
    kept = np.ones(len(seen.response), dtype=bool) if seen.kept is None else seen.kept
    return np.asarray(UsedRows.marked(kept, seen.labels).match(values, "cluster="))
