"""How much a sample can tell: its rows or trials, and for a discrete response its events."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from aicext.families.adapter import Observations


@dataclass(frozen=True)
class Events:
    """The scarce part of a discrete response, which limits what can be estimated however many rows there are.

    Attributes
    ----------
    count : float
    words : str
        What was counted, to follow the number.
    equations : int
        How many equations share the parameters. The events must carry the parameters of one.
    """

    count: float
    words: str
    equations: int = 1


def trials_of(observations: Observations) -> float:
    """Count binomial trials: grouping rows of 0 and 1 changes neither the sample nor its verdict."""
    return float(
        _copies(observations)
        @ (np.ones(len(observations.response)) if observations.trials is None else observations.trials)
    )


def events_of(observations: Observations, equations: int) -> Events | None:
    """Count the events of a response whose model has this many linear predictors; None if it is continuous.

    References
    ----------
    Peduzzi, Concato, Kemper, Holford and Feinstein (1996). A simulation study of the number of events per
    variable in logistic regression analysis. Journal of Clinical Epidemiology 49, 1373-1379.
    """
    if observations.events is not None and observations.measure != "partial":
        return Events(observations.events, "events")
    if observations.measure not in ("mass", "mixed") or observations.response.ndim != 1:
        return None
    copies = _copies(observations)
    if observations.trials is not None:
        successes = float(copies @ observations.response)
        return Events(min(successes, trials_of(observations) - successes), "events of the rarer outcome")
    if observations.nominal or equations > 1:
        sizes = np.bincount(pd.factorize(observations.response)[0], copies)
        if sizes.size <= 2:
            return Events(sizes.sum() - sizes.max(), "events of the rarer outcome")
        if equations > 1:
            return Events(sizes.min(), "events of the rarest outcome", equations)
        # Ordered labels share their slopes, so one rare label costs only its own threshold.
        return Events(sizes.sum() - sizes.max(), "events outside the commonest outcome")
    # Among many zeros, one large count says no more of the regressors than one small one.
    positive = float(copies @ (observations.response != 0))
    if positive < copies.sum() / 2:
        return Events(positive, "rows with events, the others being 0")
    return Events(float(copies @ observations.response), "events") if observations.measure == "mass" else None


def _copies(observations: Observations) -> np.ndarray:
    return np.ones(len(observations.response)) if observations.freq is None else observations.freq
