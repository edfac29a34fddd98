"""The check of the best model's lead over its rivals.

A rival within 2 of the best is of one of two kinds. One that only adds a useless term to the best model is
close because the term costs at most its penalty, which is no support for it. Any other is a real rival. A
larger lead may still be noise if the models are not nested: the difference in their log likelihoods is a
sum over units, whose spread gives it a standard error.

References
----------
Arnold (2010). Uninformative parameters and model selection using Akaike's Information Criterion. Journal
of Wildlife Management 74, 1175-1178.

Vuong (1989). Likelihood ratio tests for model selection and non-nested hypotheses. Econometrica 57, 307-333.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError, listing
from aicext.inference.diagnosis import advice
from aicext.inference.diagnosis.context import CheckContext, CheckResult, points
from aicext.mell.units import FitWithUnits
from aicext.mle.status import Status
from aicext.ranking.measuring import evaluation_rows

_CLOSE = 2.0
_SAME_SCORE = 1e-6
_MOST_RIVALS = 2000
# A useless term with one coefficient scores within 2 of the best by AIC at any p-value above 0.157.
_USELESS = 0.15


def close_call(context: CheckContext) -> CheckResult:
    """A lead of under 2, or of under two standard errors, decides nothing."""
    ranking = context.ranking
    rows = np.arange(min(len(ranking), _MOST_RIVALS))
    rows = rows[ranking.first_copy[rows] != 0]
    # A rival whose further terms are all aliased is the best model under another name.
    is_same_fit = (ranking.k[rows] == ranking.k[0]) & (ranking.status[rows] & Status.ALIASED > 0)
    adds_terms, nested = _nesting(context, rows)
    distinct = ~(is_same_fit & adds_terms & (ranking.delta[rows] < _SAME_SCORE))
    rows, adds_terms, nested = rows[distinct], adds_terms[distinct], nested[distinct]
    if rows.size == 0:
        return CheckResult(
            None if ranking.partial else True, np.nan, "The table holds no rival to the best model."
        )
    delta, p_values = ranking.delta[rows], _p_values(context, rows)
    close = delta < _CLOSE
    uninformative = close & adds_terms & (p_values > _USELESS)
    real = close & ~uninformative
    # Each sentence is keyed by the place of the rival that it is about, so that the nearest comes first.
    sentences, doubtful = {}, bool(close.any())
    if uninformative.any():
        first = int(uninformative.argmax())
        sentences[first] = _uninformative_in_words(context, rows[uninformative], p_values[uninformative])
    # The rival to discuss is the first real one. Failing that, it is the first that is not nested, since
    # between nested models the difference is not normal, and its standard error is no test.
    serious = real if real.any() else ~nested
    place, error = int(serious.argmax()), np.nan
    if serious.any() and context.thorough and not nested[place]:
        error = _standard_error(context, rows[place])
    if serious.any() and (close[place] or delta[place] < 2 * error):
        doubtful = True
        test = _addition_in_words(context, rows[place], p_values[place]) if adds_terms[place] else ""
        sentences[place] = _rival_in_words(context, rows[place], error, test, int(real.sum()) - 1)
    if 0 not in sentences:
        lead = _lead_in_words(context, rows[0], error if place == 0 else np.nan)
        sentences[0] = f"The best model {lead}." + " That rival only adds terms to it." * bool(adds_terms[0])
    message = " ".join(sentences[place] for place in sorted(sentences))
    if not doubtful and not ranking.exact:
        unproven = "The search did not prove that no other model comes closer."
        return CheckResult(None, float(delta[0]), f"{message} {unproven}")
    return CheckResult(not doubtful, float(delta[0]), message)


def _p_values(context: CheckContext, rows: IntArray) -> FloatArray:
    """Return the likelihood-ratio p-value of what each row adds to the winner, were it nested.

    It is NaN where clusters or sampling weights keep the ratio from being χ².
    """
    ranking, problem = context.ranking, context.ranking.problem
    if problem.clusters is not None or context.sampled:
        return np.full(rows.size, np.nan)
    statistic = 2 * (ranking.llf[rows] - ranking.llf[0]) / context.criterion.dispersion
    return np.asarray(chdtrc(np.maximum(ranking.k[rows] - ranking.k[0], 1), np.maximum(statistic, 0)))


def _nesting(context: CheckContext, rows: IntArray) -> tuple[BoolArray, BoolArray]:
    """Mark the rows that are the winner plus some terms, and those nested with it either way."""
    ranking = context.ranking
    all_fits = [group.candidates for group in ranking.problem.groups]
    kinds = [
        (fits.model_name, fits.left and fits.left.code, getattr(fits.left, "ending", "")) for fits in all_fits
    ]
    alike = np.array([kind == kinds[ranking.group[0]] for kind in kinds])[ranking.group[rows]]
    # Fits to arrays share their columns' names by chance, but a wider model never has the lower likelihood.
    alike &= (ranking.llf[rows] - ranking.llf[0]) * (ranking.k[rows] - ranking.k[0]) >= -1e-6
    best, terms = np.split(ranking.term_masks(np.append(0, rows)), [1])
    larger = ranking.k[rows] >= ranking.k[0]
    adds_terms = alike & larger & (terms >= best).all(axis=1) & (terms > best).any(axis=1)
    return adds_terms, adds_terms | (alike & ~larger & (terms <= best).all(axis=1))


def _lead_in_words(context: CheckContext, row: int, error: float) -> str:
    spread = f", with a standard error of {error:.1f}" if np.isfinite(error) else ""
    return f"leads {context.label(row)} by {points(context.ranking.delta[row])}{spread}"


def _rival_in_words(context: CheckContext, row: int, error: float, test: str, others: int) -> str:
    ranking = context.ranking
    more = f" {others:,} more {'comes' if others == 1 else 'come'} within {_CLOSE:g}." if others > 0 else ""
    if len(ranking) > _MOST_RIVALS and ranking.delta[_MOST_RIVALS] < _CLOSE:
        more = f" Thousands more come within {_CLOSE:g}."
    average = advice.average(ranking)
    way_out = advice.sentence("the rivals too", average and f"use {average}", start="Report")
    return f"Too close to call: the best model {_lead_in_words(context, row, error)}.{test}{more}{way_out}"


def _new_terms(context: CheckContext, rows: IntArray) -> list[str]:
    ranking = context.ranking
    held = ranking.term_masks(np.append(0, rows))
    added = held[1:].any(axis=0) & ~held[0]
    return [term.name for term, new in zip(ranking.terms, added, strict=True) if new]


def _addition_in_words(context: CheckContext, row: int, p_value: float) -> str:
    """Say what a close rival adds to the winner, where that may be more than a useless term would gain."""
    names = listing(_new_terms(context, np.array([row])))
    df = context.ranking.k[row] - context.ranking.k[0]
    test = f" (likelihood-ratio p = {p_value:.2g} on {df} df)" if np.isfinite(p_value) else ""
    return f" That rival adds {names}{test}."


def _uninformative_in_words(context: CheckContext, rows: IntArray, p_values: FloatArray) -> str:
    names = _new_terms(context, rows)
    subject = f"One rival, {context.label(rows[0])}, is" if rows.size == 1 else f"{rows.size:,} rivals are"
    extra = "a term" if len(names) == 1 else "terms"
    test = f"p = {p_values[0]:.2f}" if rows.size == 1 else f"p from {p_values.min():.2f} up"
    return (
        f"{subject} within {_CLOSE:g} only by being the best model plus {extra} ({listing(names)}) that did "
        f"not earn the penalty. A useless term often scores like that (likelihood-ratio {test}), so do not "
        "report it as support."
    )


def _standard_error(context: CheckContext, row: int) -> float:
    """Return that of the difference in the criterion, from the spread of the units' contributions."""
    try:
        # The units must split the groups of neither model.
        units = evaluation_rows(
            context.ranking.problem, [context.group, context.ranking.candidate(row)[0]]
        ).units
        units.check_several()
        best, rival = context.fits_of([0, row])
        difference = _row_llfs(context, 0, best) - _row_llfs(context, row, rival)
    except AicextError:
        return np.nan
    deviations = units.total(difference - np.average(difference, weights=units.freq))
    copies = units.freq if units.clusters is None else np.ones(deviations.size)
    variance = copies @ deviations**2 * copies.sum() / (copies.sum() - 1)
    return float(2 * np.sqrt(variance) / context.criterion.dispersion)


def _row_llfs(context: CheckContext, row: int, fit: FitWithUnits) -> FloatArray:
    """Return each data row's log likelihood under the model in a row of the ranking."""
    group, _ = context.ranking.candidate(row)
    llfs = fit.loglikeobs
    return llfs + group.common_order(group.row_jacobian) if group.transformed else llfs
