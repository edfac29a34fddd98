"""The checks that set the winner against its rivals: under other criteria, and within the noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aicext import criteria
from aicext._types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError, listing
from aicext.inference.checks import LONGEST_LABEL, Inquiry, Verdict
from aicext.scoring import Criterion, tie_margin
from aicext.search.enumerate import RuledSearch
from aicext.search.protocol import Clock
from aicext.search.stepwise import walk

_ROWS_PER_PARAMETER = 40
_CLOSE = 2.0
_MOST_RIVALS = 2000
_ALLOWING_FOR_SMALL_SAMPLES = ("aicc", "qaicc", "loo", "eic")


@dataclass(frozen=True)
class _Choice:
    """A model that another criterion prefers to the winner, and by how much."""

    label: str
    k: int
    lead: float


def _preferred(inquiry: Inquiry, name: str) -> _Choice | None:
    """Look in the table, and where a search kept only some models, among the winner's submodels too."""
    ranking, part = inquiry.ranking, inquiry.part
    penalised = criteria.quasi(criteria.PLAIN[name], ranking.problem.criterion.c_hat or 1.0)
    values = penalised(ranking.llf, ranking.nobs, ranking.k)
    row = int(values.argmin())
    label, k, value = inquiry.label(row), ranking.k[row], values[row]
    if inquiry.thorough and isinstance(part.search, RuledSearch) and not part.search.keeps_all:
        rules, scorer = part.search.rules, part.scorer(Criterion(name, penalised))
        path = walk(scorer, rules, part.fits.term_masks(ranking.mask(0)[None])[0], "backward", Clock())
        if path.value[-1] < value:
            label, k, value = _submodel(inquiry, path.masks[-1]), path.k[-1], path.value[-1]
    return _Choice(label, int(k), float(values[0] - value)) if value + tie_margin(value) < values[0] else None


def _submodel(inquiry: Inquiry, mask: BoolArray) -> str:
    part = inquiry.part
    label = part.prefix + part.fits.describe(mask[None])[0] + part.suffix
    if len(label) <= LONGEST_LABEL:
        return repr(label)
    best, own = part.fits.term_masks(np.stack([inquiry.ranking.mask(0), mask]))
    dropped = [part.fits.terms[term].name for term in np.flatnonzero(best > own)]
    return f"the model without {listing(dropped, most=10)}"


def _among_those_kept(inquiry: Inquiry, name: str) -> str:
    again = (
        "Rerank the whole selection to be sure."
        if inquiry.ranking.problem.partial
        else f'.rerank("{name.lower()}") searches again.'
    )
    return f"{name} agrees among the models in the table, but may prefer one that was not kept. {again}"


def small_sample(inquiry: Inquiry) -> Verdict:
    """AIC is asymptotic: with few rows per parameter, its penalty is too small."""
    ranking = inquiry.ranking
    name, k = ranking.problem.criterion.name, int(ranking.k[0])
    ratio = ranking.nobs / k if k else np.inf
    size = f"n/k = {ratio:.1f} for the best model"
    if ratio >= _ROWS_PER_PARAMETER:
        return Verdict(True, ratio, f"{size}, which is enough." if k else "The best model estimates nothing.")
    if name in _ALLOWING_FOR_SMALL_SAMPLES:
        return Verdict(True, ratio, f"{size} is small, but {inquiry.criterion} allows for that.")
    corrected = "QAICc" if ranking.problem.criterion.quasi else "AICc"
    need = (
        f"relies on about {_ROWS_PER_PARAMETER} or more"
        if name in ("aic", "qaic")
        else "is a large-sample approximation"
    )
    start = f"The sample is small: {size}, and {inquiry.criterion} {need}."
    advice = f'Use .rerank("{corrected.lower()}").'
    if choice := _preferred(inquiry, "aicc"):
        return Verdict(False, ratio, f"{start} {corrected} prefers {choice.label} (k = {choice.k}). {advice}")
    if ranking.nobs <= k + 1:
        return Verdict(False, ratio, f"{start} {corrected} has no value here. Try smaller models.")
    if ranking.partial:
        return Verdict(False, ratio, f"{start} {_among_those_kept(inquiry, corrected)}")
    return Verdict(False, ratio, f"{start} {corrected} picks the same model, with other weights. {advice}")


def consistency(inquiry: Inquiry) -> Verdict:
    """However large n grows, AIC keeps a useless term about one time in six. BIC does not."""
    ranking = inquiry.ranking
    if ranking.problem.criterion.name == "bic":
        return Verdict(True, 0, "The ranking is by BIC, which is consistent.")
    choice = _preferred(inquiry, "bic")
    if choice is not None and choice.k < ranking.k[0]:
        known = " It may prefer yet another that was not kept." if ranking.partial else ""
        return Verdict(
            False,
            choice.lead,
            f"BIC prefers a smaller model by {choice.lead:.1f}: {choice.label}, with k = {choice.k} against "
            f"{ranking.k[0]}.{known} {inquiry.criterion} aims to predict, and keeps some useless terms at "
            "any n. To say which terms are real, trust only those that both keep.",
        )
    if ranking.partial:
        start = "No smaller model in the table is better by BIC, but one that was not kept may be."
        return Verdict(None, np.nan, start if choice else _among_those_kept(inquiry, "BIC"))
    return Verdict(
        True,
        0,
        f"BIC prefers {choice.label}, which is no smaller." if choice else "BIC picks the same model.",
    )


def close_call(inquiry: Inquiry) -> Verdict:
    """A lead of under 2, or of under two standard errors, decides nothing."""
    ranking = inquiry.ranking
    rows = np.arange(min(len(ranking), _MOST_RIVALS))
    rows = rows[ranking.first_twin[rows] != 0]
    if rows.size == 0:
        return Verdict(
            None if ranking.partial else True, np.nan, "The table holds no rival to the best model."
        )
    padded, nested = _nesting(inquiry, rows)
    delta = ranking.delta[rows]
    close = delta < _CLOSE
    sentences, doubtful = [], bool(close.any())
    if not padded.all():
        place = int(np.argmin(padded))
        error = _standard_error(inquiry, rows[place]) if inquiry.thorough else np.nan
        # Between nested models the difference is not normal, and its standard error is no test.
        tied = close[place] or (not nested[place] and delta[place] < 2 * error)
        doubtful |= bool(tied)
        sentences.append(_rival(inquiry, rows[place], error, tied, int((close & ~padded).sum()) - 1))
        if not tied and delta[place] < 2 * error:
            sentences.append("One is nested in the other, so only a lead of under 2 counts as close.")
    if (close & padded).any():
        sentences.append(_padding(inquiry, rows[close & padded]))
    if not doubtful and not ranking.exact:
        sentences.append("The search did not prove that no other model comes closer.")
        return Verdict(None, float(delta[0]), " ".join(sentences))
    clear = f"The best model leads by {delta[0]:.1f}, and its rivals only add terms to it."
    return Verdict(not doubtful, float(delta[0]), " ".join(sentences) or clear)


def _nesting(inquiry: Inquiry, rows: IntArray) -> tuple[BoolArray, BoolArray]:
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


def _rival(inquiry: Inquiry, row: int, error: float, tied: bool, others: int) -> str:
    spread = f", with a standard error of {error:.1f}" if np.isfinite(error) else ""
    lead = f"leads {inquiry.label(row)} by {inquiry.ranking.delta[row]:.1f}{spread}"
    if not tied:
        return f"The best model {lead}."
    more = f" {others:,} more {'comes' if others == 1 else 'come'} within {_CLOSE:g}." if others > 0 else ""
    if len(inquiry.ranking) > _MOST_RIVALS and inquiry.ranking.delta[_MOST_RIVALS] < _CLOSE:
        more = f" Thousands more come within {_CLOSE:g}."
    return f"Too close to call: the best model {lead}.{more} Report the rivals too, or use .average()."


def _padding(inquiry: Inquiry, rows: IntArray) -> str:
    ranking = inquiry.ranking
    added = ranking.term_masks(rows).any(axis=0) & ~ranking.term_masks(np.array([0]))[0]
    names = listing(term.name for term, new in zip(ranking.terms, added, strict=True) if new)
    subject = f"One rival, {inquiry.label(rows[0])}, is" if rows.size == 1 else f"{rows.size:,} rivals are"
    extra = "a term" if added.sum() == 1 else "terms"
    return (
        f"{subject} within {_CLOSE:g} only by being the best model plus {extra} ({names}) that did not earn "
        "the penalty. Any useless term scores like that, so do not report it as support."
    )


def _standard_error(inquiry: Inquiry, row: int) -> float:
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


def _terms(inquiry: Inquiry, row: int) -> FloatArray:
    part = inquiry.ranking.problem.parts[inquiry.ranking.part[row]]
    terms = (inquiry.case(row) if row else inquiry.winner).terms
    return terms + part.common_order(part.row_jacobian) if part.transformed else terms
