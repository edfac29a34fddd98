"""The ways to choose among models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, get_args

from statsmodels.genmod.families import Family

from aicext._utils.types import BoolArray, Result, Seed
from aicext.criteria import Criterion, CriterionLike
from aicext.design import Design, capture
from aicext.errors import AicextError, check_amount, check_choice, check_count
from aicext.ranking.candidates import Candidate, Column, labels_and_entries
from aicext.ranking.formulas import Prepared
from aicext.ranking.request import Request
from aicext.search.correlation import too_correlated
from aicext.search.enumerate import AllSubsets
from aicext.search.rules import Rules, mask_of
from aicext.search.stepwise import Direction, Stepwise
from aicext.selection import Selection, announced

Entry: TypeAlias = str | Candidate | Selection | Result
Terms: TypeAlias = str | Iterable[str]


def compare(
    candidates: Iterable[Entry] | Mapping[Any, Entry],
    data: Any = None,
    *,
    model: type | None = None,
    family: Family | str | None = None,
    zero: str | None = None,
    precision: str | None = None,
    criterion: CriterionLike = "aic",
    c_hat: float | None = None,
    weights: Column = None,
    var_weights: Column = None,
    freq_weights: Column = None,
    sampling_weights: Column = None,
    offset: Column = None,
    exposure: Column = None,
    groups: Column = None,
    cluster: Column = None,
    model_kwargs: Mapping[str, Any] | None = None,
    fit_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = 0,
    n_jobs: int | None = None,
    rng: Seed = None,
    progress: bool | None = None,
) -> Selection:
    """Rank the given candidates, all on the same rows and the same response scale.

    Parameters
    ----------
    candidates : list or dict
        Formulas, `Candidate` objects, fitted statsmodels results, or `Selection` objects to merge.
        The keys of a dict become labels. A formula with a random term, such as ``(1 | g)``, gives a
        `MixedModel`, and `model` or `family` is then the distribution given the effects.
    data : DataFrame, optional
        A pandas, Polars or Dask frame, or a dict of arrays. Needed for formulas.
    model : type, optional
        A statsmodels-style model class. The default is `LinearRegressionModel`, or ``sm.GLM`` when
        `family` is given. A two-valued response has no default.
    family : Family or str, optional
        A GLM family, such as ``sm.families.Poisson()``. With ``Surv(time, event)`` on the left, "weibull",
        "exponential", "lognormal" or "loglogistic" gives a `SurvivalModel`, and the default is Cox's model.
    zero, precision : str, optional
        A formula such as ``"~ a + b"`` for the zero part of a zero-inflated or hurdle model, or for the
        precision of ``BetaModel``. It has an intercept. Its terms are named ``zero(a)`` or
        ``precision(a)``, and a search moves them like any others.
    criterion : str or callable
        "aic", "aicc", "bic", "hqic", "qaic", "qaicc", "tic", "loo", "eic", or a function of
        ``(llf, nobs, k)`` that falls as llf rises.
    c_hat : float, optional
        The overdispersion for "qaic" and "qaicc". By default it is Pearson's χ² over the residual degrees
        of freedom of the model that holds every candidate's terms.
    weights, var_weights, freq_weights, offset, exposure, groups : str or array_like, optional
        A column name or one value per row, for a model that has such a keyword. `weights` and
        `var_weights` are precisions, and `freq_weights` whole numbers of repeated rows.
    sampling_weights : str or array_like, optional
        Survey or inverse-probability weights, whose scale does not matter. "aic" is then the design-based
        AIC of Lumley and Scott (2015), and standard errors are sandwiches. The other criteria that allow
        for such weights are "tic", "loo" and "eic".
    cluster : str or array_like, optional
        The independent units: for bias estimates, for resampling, and for the standard errors of every
        candidate that has no ``cov_type`` of its own. By default, the groups of a clustered ``cov_type``.
    model_kwargs, fit_kwargs : dict, optional
        Passed to the model and to its ``fit``. Entries with one value per row follow the common rows.
    eval_env : int or patsy.EvalEnvironment
        Where formulas find names that are not columns; by default, where the call is made.
    n_jobs : int, optional
        Workers for refits and resamples, as in joblib.
    rng : int or Generator, optional
        The source of all resamples. The same `rng` gives the same result whatever `n_jobs` is.
    progress : bool, optional
        By default a bar shows for long work in a terminal or a notebook.

    Returns
    -------
    Selection

    Raises
    ------
    IncomparableError
        If the candidates are not likelihoods of the same observations.
    """
    request = Request(
        data=data,
        shared=Candidate(
            "",
            model=model,
            family=family,
            zero=zero,
            precision=precision,
            weights=weights,
            var_weights=var_weights,
            freq_weights=freq_weights,
            offset=offset,
            exposure=exposure,
            groups=groups,
            model_kwargs=model_kwargs,
            fit_kwargs=fit_kwargs,
        ),
        criterion=Criterion.parse(criterion, c_hat),
        environment=capture(eval_env, 1),
        sampling_weights=sampling_weights,
        cluster=cluster,
        n_jobs=n_jobs,
        rng=rng,
        progress=progress,
    )
    if isinstance(candidates, Iterable) and hasattr(candidates, "columns"):
        raise AicextError("compare takes the candidates first and the data second.")
    labels, entries = labels_and_entries(candidates)
    entries = [entry._ranking if isinstance(entry, Selection) else entry for entry in entries]
    return announced(request.compare(entries, labels))


def all_subsets(
    formula: str,
    data: Any,
    *,
    keep: Terms | None = None,
    exclusive: Iterable[Iterable[str]] | None = None,
    requires: Mapping[str, Terms] | None = None,
    min_terms: int | None = None,
    max_terms: int | None = None,
    max_correlation: float | None = None,
    model: type | None = None,
    family: Family | str | None = None,
    zero: str | None = None,
    precision: str | None = None,
    criterion: CriterionLike = "aic",
    c_hat: float | None = None,
    weights: Column = None,
    var_weights: Column = None,
    freq_weights: Column = None,
    sampling_weights: Column = None,
    offset: Column = None,
    exposure: Column = None,
    groups: Column = None,
    cluster: Column = None,
    model_kwargs: Mapping[str, Any] | None = None,
    fit_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = 0,
    n_jobs: int | None = None,
    rng: Seed = None,
    progress: bool | None = None,
) -> Selection:
    """Rank every subset of a formula's terms that the rules allow.

    Terms move whole, an interaction needs those of its margins that the formula has, and the intercept
    stays. Spaces of more than 2²² models are refused: use `best_subsets`.

    Parameters
    ----------
    formula : str
        The largest model. ``.`` stands for every other column.
    data : DataFrame
        A pandas, Polars or Dask frame, or a dict of arrays.
    keep : str or list of str, optional
        Terms that every model holds.
    exclusive : list of tuple of str, optional
        Groups of terms of which a model holds at most one, as in ``[("a", "b")]``.
    requires : dict, optional
        For a term, the terms that it needs, as in ``{"I(x**2)": "x"}``.
    min_terms, max_terms : int, optional
        Limits on the number of terms, counting kept ones but not the intercept.
    max_correlation : float, optional
        No model holds two numeric terms whose correlation is larger than this in size, such as 0.7,
        unless one needs the other.

    Returns
    -------
    Selection

    See Also
    --------
    compare : Describes the other keywords.
    """
    request = Request(
        data=data,
        shared=Candidate(
            "",
            model=model,
            family=family,
            zero=zero,
            precision=precision,
            weights=weights,
            var_weights=var_weights,
            freq_weights=freq_weights,
            offset=offset,
            exposure=exposure,
            groups=groups,
            model_kwargs=model_kwargs,
            fit_kwargs=fit_kwargs,
        ),
        criterion=Criterion.parse(criterion, c_hat),
        environment=capture(eval_env, 1),
        sampling_weights=sampling_weights,
        cluster=cluster,
        n_jobs=n_jobs,
        rng=rng,
        progress=progress,
    )
    prepared = request.prepare([Candidate(formula)], search=True)
    correlated = _correlated(prepared, max_correlation)
    rules = Rules.parse(prepared.design, keep, exclusive, requires, min_terms, max_terms, correlated)
    return announced(request.search(prepared, AllSubsets(rules)))


def best_subsets(
    formula: str,
    data: Any,
    *,
    top: int | None = None,
    delta: float | None = None,
    time_limit: float | None = 60.0,
    keep: Terms | None = None,
    exclusive: Iterable[Iterable[str]] | None = None,
    requires: Mapping[str, Terms] | None = None,
    min_terms: int | None = None,
    max_terms: int | None = None,
    max_correlation: float | None = None,
    model: type | None = None,
    family: Family | str | None = None,
    zero: str | None = None,
    precision: str | None = None,
    criterion: CriterionLike = "aic",
    c_hat: float | None = None,
    weights: Column = None,
    var_weights: Column = None,
    freq_weights: Column = None,
    sampling_weights: Column = None,
    offset: Column = None,
    exposure: Column = None,
    groups: Column = None,
    cluster: Column = None,
    model_kwargs: Mapping[str, Any] | None = None,
    fit_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = 0,
    n_jobs: int | None = None,
    rng: Seed = None,
    progress: bool | None = None,
) -> Selection:
    """Find the proven best subsets of a formula's terms, without listing them all.

    Parameters
    ----------
    formula : str
        The largest model. It may have more terms than there are rows if `max_terms` bounds the size.
    data : DataFrame
        A pandas, Polars or Dask frame, or a dict of arrays.
    top : int, optional
        How many models to find; 10 unless `delta` is given.
    delta : float, optional
        Find all models within this much of the best; with `top`, at most that many.
    time_limit : float or None
        Seconds after which the best models found so far are returned, with a warning,
        ``.exact`` False and the remaining ``.gap``. None sets no limit.

    Returns
    -------
    Selection

    See Also
    --------
    all_subsets : Describes the rules.
    compare : Describes the other keywords. The criterion must be a function of (llf, n, k), except
        with `sampling_weights`, where every subset is fitted and there may be at most 2²².
    """
    # The branch and bounds take long to import, and the other calls need none of them.
    from aicext.search.exact.best import BestSubsets
    from aicext.search.exact.by_listing import BestByListing

    request = Request(
        data=data,
        shared=Candidate(
            "",
            model=model,
            family=family,
            zero=zero,
            precision=precision,
            weights=weights,
            var_weights=var_weights,
            freq_weights=freq_weights,
            offset=offset,
            exposure=exposure,
            groups=groups,
            model_kwargs=model_kwargs,
            fit_kwargs=fit_kwargs,
        ),
        criterion=Criterion.parse(criterion, c_hat),
        environment=capture(eval_env, 1),
        sampling_weights=sampling_weights,
        cluster=cluster,
        n_jobs=n_jobs,
        rng=rng,
        progress=progress,
    )
    if top is not None:
        check_count("top", top)
    for keyword, value in (("delta", delta), ("time_limit", time_limit)):
        if value is not None:
            check_amount(keyword, value)
    size = 10 if top is None and delta is None else top
    # The design-based AIC has no bound, so under sampling weights every subset is fitted.
    search = BestSubsets if sampling_weights is None else BestByListing
    prepared = request.prepare([Candidate(formula)], search=True)
    correlated = _correlated(prepared, max_correlation)
    rules = Rules.parse(prepared.design, keep, exclusive, requires, min_terms, max_terms, correlated)
    return announced(request.search(prepared, search(rules, size, delta, time_limit)))


def stepwise(
    formula: str,
    data: Any,
    *,
    direction: Direction = "both",
    start: Terms | None = None,
    keep: Terms | None = None,
    exclusive: Iterable[Iterable[str]] | None = None,
    requires: Mapping[str, Terms] | None = None,
    min_terms: int | None = None,
    max_terms: int | None = None,
    max_correlation: float | None = None,
    model: type | None = None,
    family: Family | str | None = None,
    zero: str | None = None,
    precision: str | None = None,
    criterion: CriterionLike = "aic",
    c_hat: float | None = None,
    weights: Column = None,
    var_weights: Column = None,
    freq_weights: Column = None,
    sampling_weights: Column = None,
    offset: Column = None,
    exposure: Column = None,
    groups: Column = None,
    cluster: Column = None,
    model_kwargs: Mapping[str, Any] | None = None,
    fit_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = 0,
    n_jobs: int | None = None,
    rng: Seed = None,
    progress: bool | None = None,
) -> Selection:
    """Add or drop one term at a time for as long as the criterion strictly improves.

    The selection holds the models along the way, and ``.path`` shows the steps.

    Parameters
    ----------
    formula : str
        The largest model.
    data : DataFrame
        A pandas, Polars or Dask frame, or a dict of arrays.
    direction : {"both", "forward", "backward"}
        Whether terms may be added, dropped or both.
    start : str or list of str, optional
        The first model, as a formula or a list of terms; kept terms and margins are added. By default
        it is `formula`, or the smallest model when `direction` is "forward".

    Returns
    -------
    Selection

    See Also
    --------
    all_subsets : Describes the rules.
    compare : Describes the other keywords.
    """
    request = Request(
        data=data,
        shared=Candidate(
            "",
            model=model,
            family=family,
            zero=zero,
            precision=precision,
            weights=weights,
            var_weights=var_weights,
            freq_weights=freq_weights,
            offset=offset,
            exposure=exposure,
            groups=groups,
            model_kwargs=model_kwargs,
            fit_kwargs=fit_kwargs,
        ),
        criterion=Criterion.parse(criterion, c_hat),
        environment=capture(eval_env, 1),
        sampling_weights=sampling_weights,
        cluster=cluster,
        n_jobs=n_jobs,
        rng=rng,
        progress=progress,
    )
    check_choice("direction", direction, get_args(Direction))
    prepared = request.prepare([Candidate(formula)], search=True)
    correlated = _correlated(prepared, max_correlation)
    rules = Rules.parse(prepared.design, keep, exclusive, requires, min_terms, max_terms, correlated)
    first = None if start is None else _first_model(prepared.design, rules, start)
    return announced(request.search(prepared, Stepwise(rules, direction, first)))


def all_orders(
    formula: str,
    data: Any,
    *,
    order: Sequence[int],
    seasonal_order: Sequence[int] | None = None,
    max_terms: int | None = None,
    criterion: CriterionLike = "aic",
    eval_env: Any = 0,
    progress: bool | None = None,
) -> Selection:
    """Rank every ARIMA up to the given orders, all with the same differencing and on the same observations.

    Parameters
    ----------
    formula : str
        The series, perhaps transformed, and regressors that every candidate holds, as in ``"np.log(y) ~ x"``.
        The intercept is the mean, and differencing removes it.
    data : DataFrame
        One row for each period. Time is an index of dates, or else the one column of dates, or else an
        index of numbers. NaN, and a period without a row, is a missing value.
    order : (p, d, q)
        The highest autoregressive order, the number of differences, and the highest moving-average order.
    seasonal_order : (P, D, Q, period), optional
        The same for the seasonal part.
    max_terms : int, optional
        A limit on p + q + P + Q.
    criterion : str or callable
        "aic", "aicc", "bic", "hqic", or a function of ``(llf, nobs, k)``.
    eval_env, progress
        As in `compare`.

    Returns
    -------
    Selection
        Its table has the columns ``p`` and ``q``, and with seasons ``P`` and ``Q``. Its results are those
        of statsmodels' ``ARIMA``, on the undifferenced series.
    """
    # statsmodels' time-series models take long to import, and most selections need none of them.
    from aicext.ranking.orders import rank_orders

    ranking = rank_orders(
        formula,
        data,
        order=order,
        seasonal_order=seasonal_order,
        max_terms=max_terms,
        criterion=Criterion.parse(criterion, None),
        environment=capture(eval_env, 1),
        progress=progress,
    )
    return announced(ranking)


def _correlated(prepared: Prepared, limit: float | None) -> BoolArray | None:
    """Return the pairs of terms that ``max_correlation=`` keeps apart."""
    if limit is None:
        return None
    (spec,) = (engine.spec for engine in prepared.engines)
    keys = (spec.aligned.get("freq_weights"), spec.sampling)
    return too_correlated(prepared.design, limit, [key for key in keys if key is not None])


def _first_model(design: Design, rules: Rules, start: Terms) -> BoolArray:
    """Return the terms of ``start=``, with those that they need and those that every model keeps."""
    mask = design.parse_terms(start) if isinstance(start, str) else mask_of(design, start)
    return rules.keep | rules.closure[mask].any(axis=0)
