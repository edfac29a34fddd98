import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

from aicext import AicextError, Candidate, CategoricalModel, CauchyModel, IncomparableError, simulate_mell


def line(rng, nobs):
    x = rng.normal(size=nobs)
    return pd.DataFrame({"x": x, "z": rng.normal(size=nobs), "y": 1 + x + rng.normal(size=nobs)})


def random_regressors_bias(n, p):
    """For p normal regressors and an intercept."""
    return n / 2 * (n * (1 + 1 / n) * (n - 2) / (n - p - 2) / (n - p - 3) - 1)


def test_random_regressors_have_their_exact_bias():
    n = 30
    table = simulate_mell(["y ~ x", "y ~ x + z", "y ~ standardize(x)"], line, nobs=n, reps=1000, rng=0).table
    for p in (1, 2):
        row = table.iloc[p - 1]
        assert row.bias == pytest.approx(random_regressors_bias(n, p), abs=3 * row.bias_se)
        assert row.bias_se < 0.2
        assert row.mell + row.shortfall == pytest.approx(-n * stats.norm.entropy(), abs=0.4)
    assert table.bias[2] == pytest.approx(table.bias[0])
    extra = stats.f.sf(np.expm1(2 / n) * (n - 3), 1, n - 3)
    assert list(table.selected) == pytest.approx([1 - extra, extra, 0], abs=0.04)


def test_halves_tend_to_half_of_k_and_standard_errors_are_honest():
    def normal(rng, nobs):
        return {"y": rng.normal(size=nobs)}

    n = 1000
    rows = pd.concat(simulate_mell("y ~ 1", normal, nobs=n, reps=32, rng=seed).table for seed in range(50))
    assert [rows.overfit.mean(), rows.shortfall.mean()] == pytest.approx([1, 1], abs=0.08)
    assert rows.overfit.mean() == pytest.approx(rows.shortfall.mean(), abs=0.02)
    assert rows.bias.std() == pytest.approx(np.sqrt(np.mean(rows.bias_se**2)), rel=0.3)


class Recorded:
    """A truth that remembers its samples."""

    def __init__(self, function):
        self.function, self.samples = function, []

    def __call__(self, rng, nobs):
        self.samples.append(self.function(rng, nobs))
        return self.samples[-1]


def by_hand(formula, samples, jacobian=lambda frame: 0):
    """Fit each sample with statsmodels, and try it on the others."""
    optimisms, llfs, left = [], [], formula.partition("~")[0]
    everything = pd.concat(samples, keys=range(len(samples))).dropna()
    endog = smf.ols(left + "~ 1", everything).endog
    for place, sample in enumerate(samples):
        fit = smf.ols(formula, sample).fit()
        terms = stats.norm.logpdf(endog, fit.predict(everything), np.sqrt(fit.ssr / fit.nobs))
        totals = pd.Series(terms, everything.index).groupby(level=0).sum()
        optimisms.append(fit.llf - totals.drop(place).mean())
        llfs.append(fit.llf + jacobian(sample))
    return np.mean(llfs), np.mean(optimisms)


def curved(rng, nobs):
    x = rng.uniform(-1, 1, nobs)
    frame = pd.DataFrame({"x": x, "g": rng.permutation(np.resize(list("abc"), nobs))})
    return frame.assign(y=np.exp(np.sin(3 * x) + 0.3 * rng.normal(size=nobs)))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ center(x) * g",
        "y ~ 0 + center(x)",
        "y ~ 0 + cr(x, df=4)",
        "y ~ bs(x, df=4, lower_bound=-1, upper_bound=1) + g",
    ],
)
def test_transforms_and_levels_are_learnt_from_each_sample(formula):
    truth = Recorded(curved)
    row = simulate_mell(formula, truth, nobs=60, reps=20, rng=0).table.iloc[0]
    assert [row.llf, row.bias] == pytest.approx(by_hand(formula, truth.samples[-20:]))


def test_left_sides_share_a_scale_and_rows_with_missing_values_are_left_out():
    def with_gaps(rng, nobs):
        frame = curved(rng, nobs)
        return frame.assign(x=frame.x.mask(rng.random(nobs) < 0.1))

    truth = Recorded(with_gaps)
    table = simulate_mell(["y ~ x", "np.log(y) ~ x"], truth, nobs=60, reps=20, rng=0).table
    expected = by_hand("np.log(y) ~ x", truth.samples[-20:], lambda frame: -np.log(frame.dropna().y).sum())
    assert [table.llf[1], table.bias[1]] == pytest.approx(expected)


def test_samples_that_lack_a_level_are_left_out_for_all_candidates():
    def rare(rng, nobs):
        return line(rng, nobs).assign(g=rng.choice(list("abc"), nobs, p=[0.05, 0.5, 0.45]))

    truth = Recorded(rare)
    simulation = simulate_mell(["y ~ x", "y ~ x + g"], truth, nobs=25, reps=100, rng=0)
    assert list(simulation.table.k) == [3, 5]
    assert simulation.left_out == pytest.approx(np.mean([s.g.nunique() < 3 for s in truth.samples[-100:]]))
    assert simulation.left_out > 0.1


def test_empty_categories_are_conditioned_on():
    n, probs = 12, np.array([0.15, 0.35, 0.5])
    counts = np.array([(a, b, n - a - b) for a in range(1, n) for b in range(1, n - a)])
    mass = stats.multinomial.pmf(counts, n, probs)
    bias = mass @ ((counts - n * probs) * np.log(counts / n)).sum(axis=1) / mass.sum()

    def labels(rng, nobs):
        return {"y": rng.choice(list("abc"), nobs, p=probs)}

    simulation = simulate_mell("y ~ 1", labels, nobs=n, model=CategoricalModel, reps=1000, rng=0)
    assert simulation.table.bias[0] == pytest.approx(bias, abs=3 * simulation.table.bias_se[0])
    assert simulation.left_out == pytest.approx(1 - mass.sum(), abs=0.035)


def test_dependent_rows_multiply_the_bias():
    def copies(rng, nobs):
        return {"y": np.repeat(rng.normal(size=nobs // 4), 4)}

    row = simulate_mell("y ~ 1", copies, nobs=100, reps=600, rng=0).table.iloc[0]
    assert row.bias == pytest.approx(4 * 50 / 22, abs=3 * row.bias_se)


def test_exposure_is_read_from_each_sample():
    def counts(rng, nobs):
        time = rng.uniform(1, 20, nobs)
        return {"time": time, "y": rng.poisson(time)}

    poisson = sm.families.Poisson()
    row = simulate_mell(
        "y ~ .", counts, nobs=50, family=poisson, exposure="time", reps=500, rng=0
    ).table.iloc[0]
    assert row.k == 1
    assert row.bias == pytest.approx(1, abs=3 * row.bias_se)


def test_cauchy_draws_are_recognised_from_their_tail():
    def wild(rng, nobs):
        return line(rng, nobs).assign(y=rng.standard_cauchy(nobs))

    candidates = ["y ~ x", Candidate("y ~ 1", model=CauchyModel)]
    table = simulate_mell(candidates, wild, nobs=25, reps=1000, rng=0).table
    assert table.mell[0] == -np.inf
    assert table.bias[1] == pytest.approx(2.15, abs=3 * table.bias_se[1])


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, nobs: rng.standard_t(5, nobs),
        lambda rng, nobs: rng.normal(size=nobs) * np.where(rng.random(nobs) < 0.02, 10, 1),
    ],
)
def test_outliers_are_not_taken_for_an_infinite_expectation(draw):
    table = simulate_mell("y ~ 1", lambda rng, nobs: {"y": draw(rng, nobs)}, nobs=50, reps=500, rng=0).table
    assert np.isfinite(table.mell[0])


def test_workers_see_the_callers_functions_and_change_nothing():
    def bent(x):
        return np.abs(x)

    runs = [simulate_mell("y ~ x + bent(x)", line, nobs=20, reps=200, rng=1, n_jobs=1)]
    runs.append(simulate_mell("y ~ x + bent(x)", line, nobs=20, reps=200, rng=1, n_jobs=2))
    pd.testing.assert_frame_equal(runs[0].table, runs[1].table, check_exact=True)


@pytest.mark.parametrize(
    ("formula", "truth", "message"),
    [
        ("y ~ bs(x, df=4)", line, "lower_bound="),
        ("standardize(y) ~ x", line, "depends on the other rows"),
        ("y ~ x", lambda rng, nobs: line(rng, 7), "it returned 7"),
        ("y ~ x", lambda rng, nobs: rng.normal(size=nobs), "must return a DataFrame"),
    ],
)
def test_refusals(formula, truth, message):
    with pytest.raises(AicextError, match=message):
        simulate_mell(formula, truth, nobs=30, reps=20, rng=0)


def test_dependent_models_and_incomparable_rivals_are_refused():
    def counts(rng, nobs):
        return {"y": rng.poisson(5, nobs), "g": np.arange(nobs) % 5}

    with pytest.raises(IncomparableError):
        simulate_mell(["y ~ 1", Candidate("y ~ 1", family=sm.families.Poisson())], counts, nobs=30)
    with pytest.raises(AicextError, match="a fitted result as the truth"):
        simulate_mell(Candidate("y ~ 1", model=sm.MixedLM, groups="g"), counts, nobs=30, reps=20)
