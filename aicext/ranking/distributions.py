"""From the arguments of `all_distributions` to a checked sample and labelled families."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from aicext.design import UsedRows
from aicext.errors import AicextError, suggestion
from aicext.families.adapter.weights import check_frequencies
from aicext.families.distributions._compat import censored_bounds
from aicext.families.distributions.sample import Sample
from aicext.families.distributions.support import check_fixed, is_count_family, parameter_names
from aicext.models.inputs import Inputs, as_numbers, finite, read
from aicext.ranking.candidates import labels_and_entries
from aicext.ranking.labels import distinct_labels

Choice: TypeAlias = tuple[Any, dict[str, float]]
"""A SciPy family, and the parameters that the user fixed."""

_SCIPY_FAMILY = stats.rv_continuous | stats.rv_discrete
_LISTS = {
    "counts": ("poisson", "nbinom", "geom"),
    "unit": ("beta", "johnsonsb", "uniform"),
    "positive": ("expon", "gamma", "lognorm", "weibull_min", "fisk", "invgauss", "invweibull"),
    "real": ("norm", "logistic", "laplace", "t", "cauchy", "gumbel_r", "gumbel_l"),
}


def read_sample(values: Any, freq_weights: ArrayLike | None) -> tuple[Inputs, Sample, pd.Index[Any]]:
    """Return the values that count, as a model's inputs and as a sample, and the labels of missing ones."""
    if isinstance(values, stats.CensoredData):
        lower, upper = censored_bounds(values)
        # An interval without either end says nothing.
        known = np.isfinite(lower) | np.isfinite(upper)
        sample = Sample(lower[known], upper[known], np.ones(known.sum()))
        if known.any() and (np.isinf(sample.lower).all() or np.isinf(sample.upper).all()):
            raise AicextError(
                "Every value is censored on the same side, so no distribution has a maximum likelihood. "
                "At least one value must be exact, or be bounded on the other side."
            )
        return read(pd.Series(finite(sample.values, "The sample")), None), sample, pd.Index([])
    given = read(values, None)
    numbers = as_numbers(given.endog, "The sample")
    if np.ma.is_masked(values):
        numbers[np.ma.getmaskarray(values).ravel()] = np.nan
    labels = pd.RangeIndex(numbers.size) if given.rows.labels is None else given.rows.labels
    missing = np.isnan(numbers)
    finite(np.where(missing, 0.0, numbers), "The sample")
    freq = np.ones(numbers.size)
    if freq_weights is not None:
        freq = as_numbers(given.rows.match(freq_weights, "freq_weights"), "freq_weights")
        if freq.ndim != 1 or (freq < 0).any() or np.isinf(freq).any():
            raise AicextError(
                "freq_weights must be one finite number for each value, and none may be negative."
            )
        check_frequencies(freq)
        missing |= np.isnan(freq)
    used = ~missing & (freq > 0)
    if not used.any():
        raise AicextError("The sample has no values to fit: all are missing, or have a frequency of 0.")
    numbers, freq = numbers[used], np.rint(freq[used])
    inputs = replace(
        given,
        endog=numbers,
        exog=given.exog[used],
        weights=None if freq_weights is None else freq,
        rows=UsedRows.marked(used, labels[used]),
    )
    return inputs, Sample(numbers, numbers, freq), labels[missing]


def chosen_families(distributions: Any, sample: Sample) -> tuple[dict[str, Choice], Sample]:
    """Return the families by label, and the sample as they will score it."""
    if distributions is None:
        distributions = _default_names(sample)
    labels, entries = labels_and_entries([distributions] if _is_pair(distributions) else distributions)
    if not labels:
        entries = [name for entry in entries for name in _listed(entry)]
    if not entries:
        raise AicextError(
            "There are no distributions to compare. Leave distributions= out for the usual ones."
        )
    choices = list(map(_choice, entries))
    if not labels:
        choices = [choice for place, choice in enumerate(choices) if choice not in choices[:place]]
        labels = distinct_labels([_label(*choice) for choice in choices], [""] * len(choices))
    discrete = sample.whole and any(is_count_family(distribution) for distribution, _ in choices)
    return dict(zip(labels, choices, strict=True)), replace(sample, discrete=discrete)


def _default_names(sample: Sample) -> list[str]:
    """Return the families of each list whose range holds the sample."""
    low, high = sample.values.min(), sample.values.max()
    # Censored whole numbers are mostly times, and a bound on a count may be meant with or without itself.
    counts = low >= 0 and sample.whole and not sample.censored
    suits = {
        "counts": counts,
        "unit": low >= 0 and high <= 1 and not counts,
        "positive": low >= 0,
        "real": True,
    }
    names = [name for kind, family_names in _LISTS.items() if suits[kind] for name in family_names]
    if counts and high == 1:
        names.insert(0, "bernoulli")
    # With censoring, the Laplace has no closed form and its kinks make every resample slow.
    return [name for name in names if name != "laplace" or not sample.censored]


def _listed(entry: Any) -> tuple[Any, ...]:
    return _LISTS.get(entry, (entry,)) if isinstance(entry, str) else (entry,)


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Mapping)


def _choice(entry: Any) -> Choice:
    distribution, fixed = entry if _is_pair(entry) else (entry, {})
    if isinstance(distribution, str):
        name, distribution = distribution, getattr(stats, distribution, None)
        if not isinstance(distribution, _SCIPY_FAMILY):
            known = [key for key, value in vars(stats).items() if isinstance(value, _SCIPY_FAMILY)]
            raise AicextError(f"scipy.stats has no family {name!r}.{suggestion(name, [*known, *_LISTS])}")
    elif isinstance(getattr(distribution, "dist", None), _SCIPY_FAMILY) and not fixed:
        frozen, distribution = distribution, distribution.dist
        names = parameter_names(distribution)
        defaults = {name: float(name == "scale") for name in ("loc", "scale") if name in names}
        fixed = dict(zip(names, frozen.args, strict=False)) | frozen.kwds
        fixed |= {name: value for name, value in defaults.items() if name not in fixed}
    if not isinstance(distribution, _SCIPY_FAMILY):
        raise AicextError(
            "A distribution is a family of scipy.stats such as stats.gamma, its name, a pair such as "
            f"(stats.t, {{'df': 4}}) or a frozen one such as stats.norm(0, 1), not {entry!r}."
        )
    check_fixed(distribution, fixed)
    return distribution, {name: float(value) for name, value in fixed.items()}


def _label(distribution: Any, fixed: Mapping[str, float]) -> str:
    settings = ", ".join(f"{name}={value:g}" for name, value in fixed.items())
    return f"{distribution.name}({settings})" if fixed else str(distribution.name)
