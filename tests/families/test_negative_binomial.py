"""The negative binomial's two peaks: one inside the range of alpha, and one at the Poisson limit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.discrete.truncated_model import (
    HurdleCountModel,
    TruncatedLFNegativeBinomialP,
    TruncatedLFPoisson,
)

import aicext


def highest_peak(data):
    """With one factor the means are those of its levels whatever alpha is, which leaves one dimension."""
    mean = data.groupby("g").y.transform("mean").to_numpy()

    def loss(log_size):
        size = np.exp(log_size)
        return -stats.nbinom.logpmf(data.y.to_numpy(), size, size / (size + mean)).sum()

    start = min(np.arange(-3, 12, 0.25), key=loss)
    inside = -optimize.minimize_scalar(loss, bounds=(start - 0.25, start + 0.25), method="bounded").fun
    return max(inside, stats.poisson.logpmf(data.y, mean).sum())


@pytest.mark.parametrize("shape", [4, 6, 8, 12])
@pytest.mark.parametrize("n_huge", [1, 3])
def test_the_higher_peak_is_found_beside_huge_counts_with_levels_of_their_own(shape, n_huge):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        counts = np.append([3000] * n_huge, rng.poisson(rng.gamma(shape, 4 / shape, 100)))
        data = pd.DataFrame({"y": counts, "g": np.minimum(np.arange(counts.size), n_huge)})
        data[["a", "b", "c"]] = rng.normal(size=(counts.size, 3))
        alone = aicext.compare(["y ~ C(g)"], data, model=sm.NegativeBinomial)
        table = aicext.all_subsets("y ~ C(g) + a + b + c", data, model=sm.NegativeBinomial).table
        found = [alone.table.llf[0], alone.best.llf, table.set_index("model").llf["y ~ C(g)"]]
        assert_allclose(found, highest_peak(data), rtol=0, atol=1e-5)


def highest_truncated_peak(huge, counts):
    """The huge count has a mean of its own and is never 0. The others share a mean, found for each alpha."""

    def at(log_size):
        def of(mean):
            size = np.exp(log_size)
            return (stats.nbinom, size, size / (size + mean)) if size < np.inf else (stats.poisson, mean)

        def loss(mean):
            family, *shapes = of(mean)
            return counts.size * np.log1p(-family.pmf(0, *shapes)) - family.logpmf(counts, *shapes).sum()

        family, *shapes = of(huge)
        return optimize.minimize_scalar(loss, bounds=(1, 8)).fun - family.logpmf(huge, *shapes)

    inside = optimize.minimize_scalar(at, bounds=(0, 4))
    assert 0.1 < inside.x < 3.9
    return -min(inside.fun, at(np.inf)), at(np.inf) < inside.fun


@pytest.mark.parametrize(("seed", "limit_is_higher"), [(1, False), (2, True), (6, True)])
def test_truncated_hurdle_and_inflated_models_take_the_higher_peak(seed, limit_is_higher):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(4, 1, 60)) * (rng.random(60) > 0.3)
    data = pd.DataFrame({"y": np.append(30_000, counts), "g": np.arange(61) == 0})
    data[["a", "b"]] = rng.normal(size=(61, 2))
    truncated, at_limit = highest_truncated_peak(30_000, counts[counts > 0])
    assert at_limit == limit_is_higher

    # Where g has its own chance of a zero, a zero-inflated model is the hurdle model in other parameters.
    tally, zero_part = np.bincount(counts > 0), pd.DataFrame({"one": 1.0, "own": 1.0 * data.g})
    with_zeros = truncated + tally @ np.log(tally / counts.size)
    cases = [
        (TruncatedLFNegativeBinomialP, data[data.y > 0], {}, truncated),
        (HurdleCountModel, data, {"dist": "negbin"}, with_zeros),
        (sm.ZeroInflatedNegativeBinomialP, data, {"exog_infl": zero_part}, with_zeros),
    ]
    for model, rows, keywords, expected in cases:
        options = {"model": model, "model_kwargs": keywords}
        alone = aicext.compare(["y ~ g"], rows, **options).table
        table = aicext.all_subsets("y ~ g + a + b", rows, **options).table
        found = [alone.llf[0], table.set_index("model").llf["y ~ g"]]
        assert_allclose(found, expected, rtol=0, atol=1e-5)
        best = aicext.best_subsets("y ~ g + a + b", rows, **options).table
        assert_allclose(best.llf[0], table.llf[0], rtol=0, atol=1e-5)


def test_an_inflated_model_reaches_the_highest_peak_of_its_poisson_limit():
    rng = np.random.default_rng(17)
    nobs, shape, x = rng.choice([12, 20, 40, 100]), rng.choice([0.3, 1, 3, 6, 12]), rng.normal(size=40)
    rates = rng.gamma(shape, 1 / shape, nobs) * np.exp(rng.uniform(0, 2) + rng.uniform(0, 0.8) * x)
    counts = rng.poisson(rates) * (rng.random(nobs) >= 0.25)
    counts[0] = rng.choice([100, 3000, 50_000])
    data = pd.DataFrame({"y": counts, "x": x, "own": np.arange(nobs) == 0})
    limit, general = (
        aicext.compare(["y ~ x + own"], data, model=model, zero="~ x").best
        for model in (sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP)
    )
    assert general.llf > limit.model.loglike(limit.params.to_numpy()) - 1e-4


def test_a_truncated_model_whose_size_grows_with_its_mean_takes_the_higher_peak():
    counts = [100, 8, 1, 2, 1, 1, 4, 4, 1, 6, 1, 1, 4, 7, 1, 1, 2]
    x = np.array([-25, 211, 12, -52, 140, 86, 26, 56, -108, -8, 110, 55, 21, 95, -72, -62, 92]) / 100
    data = pd.DataFrame({"y": counts, "x": x, "own": 1.0 * (np.arange(17) == 0)})
    options = {"model": TruncatedLFNegativeBinomialP, "model_kwargs": {"p": 1}}
    best = aicext.compare(["y ~ x + own"], data, **options).best
    lower, higher = (
        -optimize.minimize(lambda at: -best.model.loglike(at), start, method="Nelder-Mead", tol=1e-8).fun
        for start in ([-0.3, 1, 5, 1.9], [-8, 5, 14, 3])
    )
    assert higher > lower + 0.2
    # The higher one lies at infinity, so Nelder-Mead stops a little short of it.
    assert higher < best.llf < higher + 0.01


def test_a_zero_part_is_fitted_from_both_ends_of_its_alpha():
    counts = [0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 4, 2, 0, 0, 6, 0, 15, 8, 0]
    a = [-14, -15, 18, 1, 18, 9, -237, -148, -230, 5, -242, -34, -27, -194, 154, 86, 388, -5, 179, -55]
    b = [22, 112, -32, -149, -20, 128, -152, -226, 156, -131, 64, -70, 92, -113, -93, 29, -15, 68, 166, -35]
    data = pd.DataFrame({"y": counts, "a": np.divide(a, 100), "b": np.divide(b, 100)})
    exog, zero = sm.add_constant(data[["a", "b"]].to_numpy()), data.y == 0

    def at(alpha):
        def loss(params):
            log_zero = -np.logaddexp(0, alpha * exog @ params + np.log(alpha)) / alpha
            return -np.where(zero, log_zero, np.log(-np.expm1(log_zero))).sum()

        return -optimize.minimize(loss, [0.5, 0, 0], method="Nelder-Mead").fun

    assert at(100) > at(0.1) > at(2)
    positive = aicext.compare(["y ~ a + b"], data[~zero], model=TruncatedLFPoisson).table.llf[0]
    options = {"model": HurdleCountModel, "model_kwargs": {"zerodist": "negbin"}}
    selection = aicext.all_subsets("y ~ a + b", data, **options)
    row = selection.table.model.tolist().index("y ~ a + b")
    assert selection.table.llf[row] > positive + at(100) - 1e-4
    assert_allclose(selection.result(row).llf, selection.table.llf[row], rtol=0, atol=1e-4)
