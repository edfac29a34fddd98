"""The checks of the criterion: is the sample large enough for it, and would AICc or BIC choose otherwise?"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.types import BoolArray
from aicext.criteria import CRITERIA
from aicext.errors import listing
from aicext.inference.diagnosis import advice
from aicext.inference.diagnosis.context import LONGEST_LABEL, CheckContext, CheckResult, points
from aicext.inference.sample_size import Events, events_of
from aicext.search.enumerate import RuledSearch
from aicext.search.protocol import Clock
from aicext.search.scoring import tie_margin
from aicext.search.stepwise import walk

# The usual rules of thumb: Burnham and Anderson's for AICc, and that of Peduzzi and others for events.
_ROWS_PER_PARAMETER = 40
_EVENTS_PER_PARAMETER = 10
# With fewer groups than this for each parameter that they alone inform, the bias is well above k.
_GROUPS_PER_PARAMETER = 5


@dataclass(frozen=True)
class _Choice:
    """A model that another criterion prefers to the winner, and by how much."""

    label: str
    k: int
    lead: float


def _preferred(context: CheckContext, name: str) -> _Choice | None:
    """Look in the table, and where a search kept only some models, among the winner's submodels too."""
    ranking, search = context.ranking, context.group.search
    other = CRITERIA[name].overdispersed(context.criterion.dispersion)
    assert other.penalised is not None
    values = other.penalised(ranking.llf, ranking.nobs, ranking.k)
    row = int(values.argmin())
    label, k, value = context.label(row), ranking.k[row], values[row]
    if context.thorough and isinstance(search, RuledSearch) and not search.keeps_all:
        path = walk(context.group.scorer(other), search.rules, context.best_terms, "backward", Clock())
        if path.value[-1] < value:
            label, k, value = _submodel_label(context, path.masks[-1]), path.k[-1], path.value[-1]
    return _Choice(label, int(k), float(values[0] - value)) if value + tie_margin(value) < values[0] else None


def _submodel_label(context: CheckContext, mask: BoolArray) -> str:
    group = context.group
    label = group.prefix + group.candidates.describe(mask[None])[0] + group.suffix
    if len(label) <= LONGEST_LABEL:
        return repr(label)
    best, own = group.candidates.term_masks(np.stack([context.ranking.mask(0), mask]))
    dropped = [group.candidates.terms[term].name for term in np.flatnonzero(best > own)]
    return f"the model without {listing(dropped, most=10)}"


def _among_those_kept(context: CheckContext, name: str) -> str:
    again = (
        "Rerank the whole selection to be sure."
        if context.ranking.problem.partial
        else f'.rerank("{name.lower()}") searches again.'
    )
    return f"{name} agrees among the models in the table, but may prefer one that was not kept. {again}"


def small_sample(context: CheckContext) -> CheckResult:
    """AIC is asymptotic: with few rows, events or groups per parameter, its penalty is wrong."""
    by_rows = _small_by_rows(context)
    if context.candidates.mixed is None:
        return by_rows
    by_groups = _few_groups(context)
    first, second = (by_rows, by_groups) if by_groups.ok else (by_groups, by_rows)
    return replace(first, message=f"{first.message} {second.message}")


def _few_groups(context: CheckContext) -> CheckResult:
    """Set each factor's groups against its variances and the columns that are constant within a group."""
    fits = context.candidates
    assert fits.mixed is not None
    structure, counts = fits.mixed.structure, []
    exog = fits.regressors().exog(fits.regressors().used(context.ranking.mask(0)[None]))[structure.order]
    for factor in structure.factors:
        codes = factor.levels.codes
        of_first_row = exog[np.unique(codes, return_index=True)[1]][codes]
        counts.append((factor.levels.size, factor.roots.size + int((exog == of_first_row).all(axis=0).sum())))
    groups, parameters = min(counts, key=lambda each: each[0] / each[1])
    ratio, found = groups / parameters, f"{groups:,} groups for the {parameters} parameters that rest on them"
    if ratio >= _GROUPS_PER_PARAMETER:
        return CheckResult(True, ratio, f"There are {found}, which is enough.")
    return CheckResult(
        False,
        ratio,
        f"The groups are few: {found}, however many rows each has. So k understates the bias, and terms that "
        'vary only between groups are kept too often. Use .bias("parametric") to measure it.',
    )


def _small_by_rows(context: CheckContext) -> CheckResult:
    ranking = context.ranking
    k = int(ranking.k[0])
    if k == 0:
        return CheckResult(True, np.inf, "The best model estimates nothing.")
    (count, symbol), events = context.sample_size, _events(context)
    ratio = count / k
    if events and (each := events.count * events.equations / k) < _EVENTS_PER_PARAMETER:
        result = _few_rows(context, ratio, symbol)
        of = "of an equation of the best model" if events.equations > 1 else "of the best model"
        return CheckResult(
            False,
            each,
            f"The sample is small: {events.count:,.0f} {events.words}, or {each:.1f} per parameter {of}, "
            f"where about {_EVENTS_PER_PARAMETER} are needed. Estimates may then be biased, and the ranking "
            "unstable. Keep to few terms, chosen beforehand."
            + ("" if result.ok else f" Besides, {result.message}"),
        )
    result = _few_rows(context, ratio, symbol)
    return result if result.ok else replace(result, message=f"The sample is small: {result.message}")


def _events(context: CheckContext) -> Events | None:
    fits = context.candidates
    if fits.least_squares:
        return None
    observations, equations = fits.observations, 1
    if observations.measure == "partial":
        return Events(context.ranking.nobs, "events")
    if len(context.group.regressors.outcomes) > 2 and (regression := fits.adapter.regression(fits.model)):
        equations = regression.density.n_equations
    # A sampling weight makes an event count for more, but not tell more.
    return events_of(replace(observations, freq=None) if context.sampled else observations, equations)


def _few_rows(context: CheckContext, ratio: float, symbol: str) -> CheckResult:
    """Judge the `ratio` of the sample size to k, and say what the corrected criterion would choose."""
    ranking = context.ranking
    criterion, k = context.criterion, int(ranking.k[0])
    size = f"{symbol}/k = {ratio:.1f} for the best model"
    if ratio >= _ROWS_PER_PARAMETER:
        return CheckResult(True, ratio, f"{size}, which is enough.")
    if context.criterion.small_samples:
        return CheckResult(True, ratio, f"{size} is small, but {context.criterion.label} allows for that.")
    corrected = CRITERIA["qaicc" if criterion.quasi else "aicc"].label
    need = (
        f"relies on about {_ROWS_PER_PARAMETER} or more"
        if criterion.assumes_k
        else "is a large-sample approximation"
    )
    start = f"{size}, and {context.criterion.label} {need}."
    if context.sampled or symbol == "trials":
        # AICc has no meaning under sampling weights, and its n is the rows, not the trials.
        return CheckResult(False, ratio, start + advice.sentence(advice.leave_out(ranking)))
    rerank = f'Use .rerank("{corrected.lower()}").'
    if choice := _preferred(context, "aicc"):
        return CheckResult(
            False, ratio, f"{start} {corrected} prefers {choice.label} (k = {choice.k}). {rerank}"
        )
    if ranking.nobs <= k + 1:
        return CheckResult(False, ratio, f"{start} {corrected} has no value here. Try smaller models.")
    if len(ranking) == 1 and not ranking.partial:
        return CheckResult(False, ratio, f"{start} If you add rivals, rank them by {corrected}.")
    if ranking.partial:
        return CheckResult(False, ratio, f"{start} {_among_those_kept(context, corrected)}")
    return CheckResult(
        False, ratio, f"{start} {corrected} picks the same model, with other weights. {rerank}"
    )


def consistency(context: CheckContext) -> CheckResult:
    """However large n grows, AIC keeps a useless term about one time in six. BIC does not."""
    ranking = context.ranking
    if context.criterion.consistent:
        return CheckResult(True, 0, f"The ranking is by {context.criterion.label}, which is consistent.")
    if context.sampled:
        return CheckResult(None, np.nan, "Not checked: BIC has no meaning under sampling weights.")
    choice = _preferred(context, "bic")
    if choice is not None and choice.k < ranking.k[0]:
        known = " It may prefer yet another that was not kept." if ranking.partial else ""
        why = (
            f" {context.criterion.label} aims to predict, and keeps some useless terms at any n."
            if context.criterion.predictive
            else ""
        )
        return CheckResult(
            False,
            choice.lead,
            f"BIC prefers a smaller model by {points(choice.lead)}: {choice.label}, with k = {choice.k} "
            f"against {ranking.k[0]}.{known}{why} Take as established only what both models hold.",
        )
    if ranking.partial:
        start = "No smaller model in the table is better by BIC, but one that was not kept may be."
        return CheckResult(None, np.nan, start if choice else _among_those_kept(context, "BIC"))
    return CheckResult(
        True,
        0,
        f"BIC prefers {choice.label}, which is no smaller." if choice else "BIC picks the same model.",
    )
