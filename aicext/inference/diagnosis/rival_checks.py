"""The checks that set the winner against its rivals: under other criteria, and within the noise."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from aicext import criteria
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.linear.engine import LinearEngine
from aicext.errors import AicextError, listing
from aicext.inference.diagnosis import advice
from aicext.inference.diagnosis.checks import (
    ALLOWING_FOR_SMALL_SAMPLES,
    LONGEST_LABEL,
    CheckContext,
    CheckResult,
)
from aicext.inference.regressors import Regressors
from aicext.inference.sample_size import Events, events_of
from aicext.search.enumerate import RuledSearch
from aicext.search.protocol import Clock
from aicext.search.scoring import Criterion, tie_margin
from aicext.search.stepwise import walk

_ROWS_PER_PARAMETER = 40
_CLOSE = 2.0
_MOST_RIVALS = 2000
_EVENTS_PER_PARAMETER = 10
_PREDICTIVE = ("aic", "aicc", "qaic", "qaicc", "tic", "loo", "eic")
# A useless term with one coefficient scores within 2 of the best by AIC at any p-value above 0.157.
_USELESS = 0.15


@dataclass(frozen=True)
class _Choice:
    """A model that another criterion prefers to the winner, and by how much."""

    label: str
    k: int
    lead: float


def _preferred(inquiry: CheckContext, name: str) -> _Choice | None:
    """Look in the table, and where a search kept only some models, among the winner's submodels too."""
    ranking, part = inquiry.ranking, inquiry.part
    penalised = criteria.quasi(criteria.PLAIN[name], ranking.problem.criterion.c_hat or 1.0)
    values = penalised(ranking.llf, ranking.nobs, ranking.k)
    row = int(values.argmin())
    label, k, value = inquiry.label(row), ranking.k[row], values[row]
    if inquiry.thorough and isinstance(part.search, RuledSearch) and not part.search.keeps_all:
        rules, scorer = part.search.rules, part.scorer(Criterion(name, name, penalised))
        path = walk(scorer, rules, part.fits.term_masks(ranking.mask(0)[None])[0], "backward", Clock())
        if path.value[-1] < value:
            label, k, value = _submodel(inquiry, path.masks[-1]), path.k[-1], path.value[-1]
    return _Choice(label, int(k), float(values[0] - value)) if value + tie_margin(value) < values[0] else None


def _submodel(inquiry: CheckContext, mask: BoolArray) -> str:
    part = inquiry.part
    label = part.prefix + part.fits.describe(mask[None])[0] + part.suffix
    if len(label) <= LONGEST_LABEL:
        return repr(label)
    best, own = part.fits.term_masks(np.stack([inquiry.ranking.mask(0), mask]))
    dropped = [part.fits.terms[term].name for term in np.flatnonzero(best > own)]
    return f"the model without {listing(dropped, most=10)}"


def _among_those_kept(inquiry: CheckContext, name: str) -> str:
    again = (
        "Rerank the whole selection to be sure."
        if inquiry.ranking.problem.partial
        else f'.rerank("{name.lower()}") searches again.'
    )
    return f"{name} agrees among the models in the table, but may prefer one that was not kept. {again}"


def small_sample(inquiry: CheckContext) -> CheckResult:
    """AIC is asymptotic: with few rows or few events per parameter, its penalty is wrong."""
    ranking = inquiry.ranking
    k = int(ranking.k[0])
    if k == 0:
        return CheckResult(True, np.inf, "The best model estimates nothing.")
    (count, symbol), events = inquiry.size, _events(inquiry)
    ratio = count / k
    if events and (each := events.count * events.equations / k) < _EVENTS_PER_PARAMETER:
        verdict = _few_rows(inquiry, ratio, symbol)
        of = "of an equation of the best model" if events.equations > 1 else "of the best model"
        return CheckResult(
            False,
            each,
            f"The sample is small: {events.count:,.0f} {events.words}, or {each:.1f} per parameter {of}, "
            f"where about {_EVENTS_PER_PARAMETER} are needed. Estimates may then be biased, and the ranking "
            "unstable. Keep to few terms, chosen beforehand."
            + ("" if verdict.ok else f" Besides, {verdict.message}"),
        )
    verdict = _few_rows(inquiry, ratio, symbol)
    return verdict if verdict.ok else replace(verdict, message=f"The sample is small: {verdict.message}")


def _events(inquiry: CheckContext) -> Events | None:
    fits = inquiry.part.fits
    if isinstance(fits, LinearEngine):
        return None
    seen, equations = fits.observations, 1
    if seen.measure == "partial":
        return Events(inquiry.ranking.nobs, "events")
    if len((regressors := Regressors(inquiry.part)).outcomes) > 2:
        model = fits.adapter.regression(regressors.model)
        equations = 1 if model is None else model.density.n_equations
    # A sampling weight makes an event count for more, but not tell more.
    return events_of(replace(seen, freq=None) if inquiry.sampled else seen, equations)


def _few_rows(inquiry: CheckContext, ratio: float, symbol: str) -> CheckResult:
    ranking = inquiry.ranking
    name, k = ranking.problem.criterion.name, int(ranking.k[0])
    size = f"{symbol}/k = {ratio:.1f} for the best model"
    if ratio >= _ROWS_PER_PARAMETER:
        return CheckResult(True, ratio, f"{size}, which is enough.")
    if name in ALLOWING_FOR_SMALL_SAMPLES:
        return CheckResult(True, ratio, f"{size} is small, but {inquiry.criterion} allows for that.")
    corrected = "QAICc" if ranking.problem.criterion.quasi else "AICc"
    need = (
        f"relies on about {_ROWS_PER_PARAMETER} or more"
        if name in ("aic", "qaic")
        else "is a large-sample approximation"
    )
    start = f"{size}, and {inquiry.criterion} {need}."
    if inquiry.sampled or symbol == "trials":
        # AICc has no meaning under sampling weights, and its n is the rows, not the trials.
        return CheckResult(False, ratio, start + advice.either(advice.leave_out(ranking)))
    rerank = f'Use .rerank("{corrected.lower()}").'
    if choice := _preferred(inquiry, "aicc"):
        return CheckResult(
            False, ratio, f"{start} {corrected} prefers {choice.label} (k = {choice.k}). {rerank}"
        )
    if ranking.nobs <= k + 1:
        return CheckResult(False, ratio, f"{start} {corrected} has no value here. Try smaller models.")
    if len(ranking) == 1 and not ranking.partial:
        return CheckResult(False, ratio, f"{start} If you add rivals, rank them by {corrected}.")
    if ranking.partial:
        return CheckResult(False, ratio, f"{start} {_among_those_kept(inquiry, corrected)}")
    return CheckResult(
        False, ratio, f"{start} {corrected} picks the same model, with other weights. {rerank}"
    )


def consistency(inquiry: CheckContext) -> CheckResult:
    """However large n grows, AIC keeps a useless term about one time in six. BIC does not."""
    ranking = inquiry.ranking
    if ranking.problem.criterion.name == "bic":
        return CheckResult(True, 0, "The ranking is by BIC, which is consistent.")
    if inquiry.sampled:
        return CheckResult(None, np.nan, "Not checked: BIC has no meaning under sampling weights.")
    choice = _preferred(inquiry, "bic")
    if choice is not None and choice.k < ranking.k[0]:
        known = " It may prefer yet another that was not kept." if ranking.partial else ""
        why = (
            f" {inquiry.criterion} aims to predict, and keeps some useless terms at any n."
            if ranking.problem.criterion.name in _PREDICTIVE
            else ""
        )
        return CheckResult(
            False,
            choice.lead,
            f"BIC prefers a smaller model by {_points(choice.lead)}: {choice.label}, with k = {choice.k} "
            f"against {ranking.k[0]}.{known}{why} Take as established only what both models hold.",
        )
    if ranking.partial:
        start = "No smaller model in the table is better by BIC, but one that was not kept may be."
        return CheckResult(None, np.nan, start if choice else _among_those_kept(inquiry, "BIC"))
    return CheckResult(
        True,
        0,
        f"BIC prefers {choice.label}, which is no smaller." if choice else "BIC picks the same model.",
    )


def close_call(inquiry: CheckContext) -> CheckResult:
    """A lead of under 2, or of under two standard errors, decides nothing."""
    ranking = inquiry.ranking
    rows = np.arange(min(len(ranking), _MOST_RIVALS))
    rows = rows[ranking.first_twin[rows] != 0]
    if rows.size == 0:
        return CheckResult(
            None if ranking.partial else True, np.nan, "The table holds no rival to the best model."
        )
    padded, nested = _nesting(inquiry, rows)
    delta, p_values = ranking.delta[rows], _p_values(inquiry, rows)
    close = delta < _CLOSE
    idle = close & padded & (p_values > _USELESS)
    # Each sentence is keyed by the place of the rival that it is about, so that the nearest comes first.
    sentences, doubtful = {}, bool(close.any())
    if idle.any():
        sentences[int(idle.argmax())] = _padding(inquiry, rows[idle], p_values[idle])
    # Between nested models the difference is not normal, and its standard error is no test.
    serious = close & ~idle if (close & ~idle).any() else ~nested
    place = int(serious.argmax())
    error = np.nan
    if serious.any() and inquiry.thorough and not nested[place]:
        error = _standard_error(inquiry, rows[place])
    if serious.any() and (close[place] or delta[place] < 2 * error):
        doubtful = True
        test = _added(inquiry, rows[place], p_values[place]) if padded[place] else ""
        sentences[place] = _rival(inquiry, rows[place], error, test, int((close & ~idle).sum()) - 1)
    if 0 not in sentences:
        lead = _lead(inquiry, rows[0], error if place == 0 else np.nan)
        sentences[0] = f"The best model {lead}." + " That rival only adds terms to it." * bool(padded[0])
    message = " ".join(sentences[place] for place in sorted(sentences))
    if not doubtful and not ranking.exact:
        unproven = "The search did not prove that no other model comes closer."
        return CheckResult(None, float(delta[0]), f"{message} {unproven}")
    return CheckResult(not doubtful, float(delta[0]), message)


def _p_values(inquiry: CheckContext, rows: IntArray) -> FloatArray:
    """Return the likelihood-ratio p-value of what each row adds to the winner, were it nested.

    It is NaN where clusters or sampling weights keep the ratio from being χ².
    """
    ranking, problem = inquiry.ranking, inquiry.ranking.problem
    if problem.clusters is not None or inquiry.sampled:
        return np.full(rows.size, np.nan)
    statistic = 2 * (ranking.llf[rows] - ranking.llf[0]) / max(problem.criterion.c_hat or 1.0, 1.0)
    return np.asarray(chdtrc(np.maximum(ranking.k[rows] - ranking.k[0], 1), np.maximum(statistic, 0)))


def _nesting(inquiry: CheckContext, rows: IntArray) -> tuple[BoolArray, BoolArray]:
    """Mark the rows that are the winner plus some terms, and those nested with it either way."""
    ranking = inquiry.ranking
    kinds = [(part.fits.model_name, part.fits.left and part.fits.left.code) for part in ranking.problem.parts]
    alike = np.array([kind == kinds[ranking.part[0]] for kind in kinds])[ranking.part[rows]]
    # Fits to arrays share their columns' names by chance, but a wider model never has the lower likelihood.
    alike &= (ranking.llf[rows] - ranking.llf[0]) * (ranking.k[rows] - ranking.k[0]) >= -1e-6
    best, terms = ranking.term_masks(np.array([0]))[0], ranking.term_masks(rows)
    padded = (
        alike & (terms >= best).all(axis=1) & (terms > best).any(axis=1) & (ranking.k[rows] >= ranking.k[0])
    )
    return padded, padded | (alike & (terms <= best).all(axis=1) & (ranking.k[rows] < ranking.k[0]))


def _points(difference: float) -> str:
    return f"{difference:.2f}" if difference < 10 else f"{difference:.1f}"


def _lead(inquiry: CheckContext, row: int, error: float) -> str:
    spread = f", with a standard error of {error:.1f}" if np.isfinite(error) else ""
    return f"leads {inquiry.label(row)} by {_points(inquiry.ranking.delta[row])}{spread}"


def _rival(inquiry: CheckContext, row: int, error: float, test: str, others: int) -> str:
    ranking = inquiry.ranking
    more = f" {others:,} more {'comes' if others == 1 else 'come'} within {_CLOSE:g}." if others > 0 else ""
    if len(ranking) > _MOST_RIVALS and ranking.delta[_MOST_RIVALS] < _CLOSE:
        more = f" Thousands more come within {_CLOSE:g}."
    average = advice.average(ranking)
    way_out = advice.either("the rivals too", average and f"use {average}", start="Report")
    return f"Too close to call: the best model {_lead(inquiry, row, error)}.{test}{more}{way_out}"


def _new_terms(inquiry: CheckContext, rows: IntArray) -> list[str]:
    ranking = inquiry.ranking
    added = ranking.term_masks(rows).any(axis=0) & ~ranking.term_masks(np.array([0]))[0]
    return [term.name for term, new in zip(ranking.terms, added, strict=True) if new]


def _added(inquiry: CheckContext, row: int, p_value: float) -> str:
    """Say what a close rival adds to the winner, where that may be more than a useless term would gain."""
    names = listing(_new_terms(inquiry, np.array([row])))
    df = inquiry.ranking.k[row] - inquiry.ranking.k[0]
    test = f" (likelihood-ratio p = {p_value:.2g} on {df} df)" if np.isfinite(p_value) else ""
    return f" That rival adds {names}{test}."


def _padding(inquiry: CheckContext, rows: IntArray, p_values: FloatArray) -> str:
    names = _new_terms(inquiry, rows)
    subject = f"One rival, {inquiry.label(rows[0])}, is" if rows.size == 1 else f"{rows.size:,} rivals are"
    extra = "a term" if len(names) == 1 else "terms"
    test = f"p = {p_values[0]:.2f}" if rows.size == 1 else f"p from {p_values.min():.2f} up"
    return (
        f"{subject} within {_CLOSE:g} only by being the best model plus {extra} ({listing(names)}) that did "
        f"not earn the penalty. A useless term often scores like that (likelihood-ratio {test}), so do not "
        "report it as support."
    )


def _standard_error(inquiry: CheckContext, row: int) -> float:
    """Return that of the difference in the criterion, from the spread of the units' contributions."""
    try:
        difference = _terms(inquiry, 0) - _terms(inquiry, row)
    except AicextError:
        return np.nan
    units = inquiry.winner.units
    deviations = units.total(difference - np.average(difference, weights=units.freq))
    copies = units.freq if units.clusters is None else np.ones(deviations.size)
    variance = copies @ deviations**2 * copies.sum() / (copies.sum() - 1)
    return float(2 * np.sqrt(variance) / max(inquiry.ranking.problem.criterion.c_hat or 1.0, 1.0))


def _terms(inquiry: CheckContext, row: int) -> FloatArray:
    part = inquiry.ranking.problem.parts[inquiry.ranking.part[row]]
    terms = (inquiry.case(row) if row else inquiry.winner).loglikeobs
    return terms + part.common_order(part.row_jacobian) if part.transformed else terms
