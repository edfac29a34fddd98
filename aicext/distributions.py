"""Which distribution does a sample come from?"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike
from scipy import stats

from aicext._utils.types import Seed
from aicext.criteria import Criterion, CriterionLike
from aicext.errors import AicextError, FitError, warn
from aicext.models.distribution import DistributionModel
from aicext.ranking.candidates import Candidate
from aicext.ranking.distributions import chosen_families, read_sample
from aicext.ranking.request import Request
from aicext.selection import Selection, announced


def all_distributions(
    sample: ArrayLike | stats.CensoredData,
    distributions: Iterable[Any] | Mapping[Any, Any] | str | None = None,
    *,
    criterion: CriterionLike = "aic",
    freq_weights: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    n_jobs: int | None = None,
    rng: Seed = None,
    progress: bool | None = None,
) -> Selection:
    """Rank families of ``scipy.stats`` as models of one sample, each at its maximum likelihood.

    A support that has an end keeps it at 0. Where the sample is whole numbers and a count family takes
    part, a continuous family is scored by the probability of y ± ½.

    Parameters
    ----------
    sample : array_like or scipy.stats.CensoredData
        The values. Missing ones are left out, with a warning.
    distributions : list, dict or str, optional
        Each is a family such as ``stats.gamma`` or ``"gamma"``; a family with some parameters fixed, such
        as ``(stats.t, {"df": 4})``; or a frozen distribution, in which nothing is estimated. The keys of a
        dict become labels. "real", "positive", "unit" and "counts" each stand for a list of usual families,
        and the default is all those lists that suit the sample.
    freq_weights : array_like, optional
        How often each value occurs.
    criterion, cluster, n_jobs, rng, progress : optional
        As in `compare`. `cluster` has one label for each value.

    Returns
    -------
    Selection
        ``.best.get_distribution()`` is the frozen winner, and ``.best.params`` has its estimates. A family
        whose likelihood is unbounded, or whose support misses a value, is in ``.failures``.

    Examples
    --------
    >>> from scipy import stats
    >>> x = [-1.10, -0.40, -0.20, -0.02, 0.02, 0.71, 1.35, 1.46, 1.74, 3.89]
    >>> all_distributions(x, [stats.norm, stats.cauchy]).table[["model", "k", "aic"]].round(1)
        model  k   aic
    0    norm  2  38.5
    1  cauchy  2  41.3
    """
    if isinstance(sample, stats.CensoredData) and (freq_weights is not None or cluster is not None):
        raise AicextError(
            "A CensoredData does not keep the order of its values, so freq_weights= and cluster= cannot be "
            "matched to them. For right-censored times, give compare the formula 'Surv(time, event) ~ 1' "
            "with families such as 'weibull'."
        )
    request = Request(
        data=None,
        shared=Candidate(""),
        criterion=Criterion.parse(criterion),
        environment=(),
        sampling_weights=None,
        cluster=cluster,
        n_jobs=n_jobs,
        rng=rng,
        progress=progress,
    )
    inputs, observed, dropped = read_sample(sample, freq_weights)
    families, observed = chosen_families(distributions, observed)
    results, failures = {}, []
    for label, (distribution, fixed) in families.items():
        try:
            results[label] = DistributionModel(inputs, observed, distribution, fixed).fit()
        except FitError as error:
            failures.append((label, str(error)))
    if not results:
        reasons = " ".join(f"{label!r}: {reason}." for label, reason in failures[:3])
        raise FitError(f"No distribution has a valid score. {reasons}")
    ranking = request.compare(list(results.values()), list(results))
    problem = replace(ranking.problem, unscored=(*failures, *ranking.problem.unscored), dropped=dropped)
    if len(dropped):
        warn(
            f"{len(dropped):,} of {inputs.rows.total:,} values are missing, and were left out; see .dropped."
        )
    return announced(replace(ranking, problem=problem))
