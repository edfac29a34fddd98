"""The checks of the best model's fit: is its bias k, and are its counts as variable as it says?"""

from __future__ import annotations

import numpy as np

from aicext.errors import AicextError
from aicext.families.glm.overdispersion import can_be_overdispersed, pearson_test, wider_model
from aicext.inference.diagnosis import advice
from aicext.inference.diagnosis.context import CheckContext, CheckResult
from aicext.mell.calibration import trace_quantiles
from aicext.mell.evaluation import ROWS_INDEPENDENT
from aicext.mell.methods import METHODS
from aicext.mell.units import ResamplingOptions
from aicext.mle.rowwise import RowModel

_LEVEL = 0.01
_LEAST_OVERDISPERSION = 1.1
# A model with fewer terms than the one behind c_hat has a somewhat larger c_hat of its own.
_LEAST_EXCESS_OVER_C_HAT = 1.5


def measured_bias(context: CheckContext) -> CheckResult:
    """Set Takeuchi's trace against its values on samples from the fit, where the model is right."""
    if not context.candidates.in_memory:
        return context.rows_not_read
    if not context.rows_independent:
        reason = f"the likelihood of {context.candidates.model_name} is no known sum over independent rows"
        return CheckResult(None, np.nan, f"Not checked: {reason}.")
    criterion, winner = context.criterion, context.winner
    winner.units.check_several()
    k = winner.fit.params.size
    if k == 0:
        return CheckResult(True, 0, "The best model estimates nothing, so it has no bias.")
    estimate = METHODS["tic"].estimate(winner, ResamplingOptions())
    if estimate.reason:
        raise AicextError(f"The bias has no estimate, because {estimate.reason}.")
    if (flat := winner.curvature.n_flat) == k:
        raise AicextError(
            "All the estimates of the best model are infinite or at a boundary, as when it separates the "
            "outcomes, so k is no guide to its bias. Try a smaller model, or merge rare levels."
        )
    word = winner.units.word
    measured = f'The best model has k = {k}, and "tic" measures a bias of {estimate.value:.1f} by {word}.'
    if flat:
        measured += f" That counts 1 for each estimate that is infinite or at a boundary, {flat} in all."
    if criterion.measured:
        return CheckResult(True, estimate.value, f"{measured} The ranking uses a measured bias already.")
    if criterion.c_hat is not None and criterion.c_hat > 1:
        expected = f"{context.criterion.label} assumes c_hat k = {criterion.c_hat * k:.1f}"
        way_out = advice.sentence(advice.leave_out(context.ranking))
        return CheckResult(
            None, estimate.value, f"{measured} {expected}, which cannot be simulated.{way_out}"
        )
    if context.candidates.mixed is not None:
        unknown = 'With few groups that runs low: compare .bias("loo") and .bias("parametric").'
        return CheckResult(None, estimate.value, f"{measured} {unknown}")
    if context.candidates.observations.measure == "partial":
        way_out = advice.sentence(advice.leave_out(context.ranking))
        untested = "A Cox model has no times to draw, so the usual range of that is not known."
        return CheckResult(None, estimate.value, f"{measured} {untested}{way_out}")
    ok, words = _against_usual_range(estimate.value, context)
    return CheckResult(ok, estimate.value, f"{measured} {words}")


def _against_usual_range(trace: float, context: CheckContext) -> tuple[bool, str]:
    """Tell whether the trace is in its usual range under the fitted model, and say what follows."""
    winner, draws = context.winner, ResamplingOptions(context.reps, context.rng)
    k, by_row = winner.fit.params.size, winner.units.clusters is None
    low, middle, high = trace_quantiles(winner, np.array([_LEVEL, 0.5, 1 - _LEVEL]), draws)
    # In a large sample the range shrinks to nothing, and a difference that moves no ranking is no fault.
    slack = max(0.5, 0.1 * k)
    low, high = max(min(low, middle - slack), 0), max(high, middle + slack)
    usual = f"If the model were right, that would nearly always lie between {low:.1f} and {high:.1f}."
    if low <= trace <= high:
        return True, usual + by_row * f" {ROWS_INDEPENDENT}"
    way_out = advice.sentence(advice.leave_out(context.ranking))
    amount, favoured = ("little", "large") if trace > high else ("much", "small")
    # A criterion that does not take the bias to be k still assumes the distribution.
    effect = (
        f"So k charges too {amount}, and {favoured} models are favoured."
        if context.criterion.assumes_k
        else f"So the likelihood that {context.criterion.label} rests on does not fit."
    )
    causes = _causes(context) if trace > high else "a distribution that fits better"
    return False, f"{usual} {effect} Look for {causes}.{way_out}"


def _causes(context: CheckContext) -> str:
    """List what can make the bias larger than k in a model of this kind."""
    observations = context.candidates.observations
    clusters = "" if context.ranking.problem.clusters is None else "dependence within clusters, "
    if observations.measure != "mass":
        return f"{clusters}heavy tails, outliers or unequal variances"
    # A single label cannot vary more than its probabilities say.
    first = "another link" if observations.nominal else "overdispersion"
    return f"{clusters}{first}, outliers or a missing term"


def overdispersion(context: CheckContext) -> CheckResult:
    """Test whether Poisson or binomial counts vary more than their means allow."""
    not_counts = CheckResult(
        True, np.nan, "This applies only to Poisson counts, and to binomial counts of several trials."
    )
    fits = context.candidates
    if fits.least_squares:
        return not_counts
    if not context.may_read_rows:
        return context.rows_not_read
    if fits.observations.measure != "mass" or not context.rows_independent:
        return not_counts
    model = fits.mixed.regression if fits.mixed else fits.regression or context.winner.model
    return _test_dispersion(context) if can_be_overdispersed(model) else not_counts


def _test_dispersion(context: CheckContext) -> CheckResult:
    criterion, name = context.criterion, context.criterion.label
    model: RowModel
    if context.candidates.mixed is None:
        model, params = context.winner.model, context.winner.params
    else:
        model, params = context.given_effects
    c_hat, p_value = pearson_test(model, params)
    allowed = context.criterion.dispersion
    if context.sampled or (criterion.quasi and c_hat < _LEAST_EXCESS_OVER_C_HAT * allowed):
        amount = f"c_hat = {allowed:.2f}" if criterion.quasi else "overdispersion"
        return CheckResult(
            True, c_hat, f"The best model has c_hat = {c_hat:.2f}; {name} allows for {amount}."
        )
    if c_hat < _LEAST_OVERDISPERSION or p_value > _LEVEL:
        return CheckResult(True, c_hat, f"The counts show no clear overdispersion (c_hat = {c_hat:.2f}).")
    found = f"The counts are overdispersed: they vary {c_hat:.1f} times as much as the best model allows"
    effects = [] if context.candidates.standard_errors else ["its standard errors are too small"]
    if not criterion.measured:
        effects.append(f"{name} favours large models")
    if not effects:
        return CheckResult(True, c_hat, f"{found}. {name} and the standard errors allow for that.")
    if criterion.quasi:
        found += f", and {name} allows for only {allowed:.2f}"
    way_out = advice.sentence(advice.quasi(context.ranking, c_hat), wider_model(model))
    return CheckResult(False, c_hat, f"{found}, so {' and '.join(effects)}.{way_out}")
