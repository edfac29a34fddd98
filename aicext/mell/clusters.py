"""Old names, until their importers have moved on."""

from typing import Any

import numpy as np

from aicext.design import UsedRows


def clusters_of(fits: Any, cluster: Any, data: Any = None) -> Any:
    """See `CandidateSet.clusters_of`."""
    return fits.clusters_of(cluster, data)


def is_sampled(fits: Any) -> Any:
    """See `CandidateSet.sampled`."""
    return fits.sampled


def implied_clusters(fits: Any) -> Any:
    """See `CandidateSet.implied_clusters`."""
    return fits.implied_clusters()


def standard_errors(fits: Any) -> Any:
    """See `CandidateSet.standard_errors`."""
    return fits.standard_errors


def on_rows(values: Any, model: Any, seen: Any) -> Any:
    """See `CandidateSet.used_rows`."""
    kept = np.ones(len(seen.response), dtype=bool) if seen.kept is None else seen.kept
    return np.asarray(UsedRows.marked(kept, seen.labels).match(values, "cluster="))
