import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

from aicext import AicextError, Candidate, CategoricalModel, CauchyModel, GaussianModel, simulate_mell
from aicext.simulate import quadrature

COLUMNS = ["model", "k", "llf", "mell", "bias", "bias_se", "overfit", "shortfall", "selected", "notes"]


def first(*args, **keywords):
    return simulate_mell(*args, **{"rng": 0, **keywords}).table.iloc[0]


@pytest.mark.parametrize("n", [10, 25, 100, 400])
def test_gaussian_model_of_normal_data_has_the_exact_bias_and_mell(n):
    row = first("y ~ 1", stats.norm(3, 2), nobs=n, model=GaussianModel)
    llf = -n / 2 * (np.log(2 * np.pi * 4 * 2 / n) + special.digamma((n - 1) / 2) + 1)
    assert row.k == 2
    assert row.bias == pytest.approx(2 * n / (n - 3), abs=3.5 * row.bias_se)
    assert row.bias_se < 1.3 / n + 0.01
    assert row.llf == pytest.approx(llf, abs=2 * row.bias_se + 0.01)
    assert row.llf - row.mell == pytest.approx(row.bias)
    assert row.overfit + row.shortfall == pytest.approx(row.bias)
    assert row.overfit == pytest.approx(llf + n * stats.norm(3, 2).entropy(), abs=2 * row.bias_se + 0.01)


@pytest.mark.parametrize(
    ("truth", "model", "n", "bias"),
    [
        (stats.laplace(), GaussianModel, 25, 3.86),
        (stats.laplace(), GaussianModel, 100, 3.57),
        (stats.laplace(), GaussianModel, 400, 3.53),
        (stats.cauchy(), CauchyModel, 25, 2.15),
        (stats.cauchy(), CauchyModel, 100, 2.05),
    ],
)
def test_known_biases(truth, model, n, bias):
    row = first("y ~ 1", truth, nobs=n, model=model)
    assert row.bias == pytest.approx(bias, abs=3 * row.bias_se + 0.02)
    assert row.bias_se < 0.03 * bias


def test_labels_tend_to_one_less_than_their_number_and_halves_to_half_of_that():
    row = first("y ~ 1", stats.binom(3, 0.4), nobs=1000, model=CategoricalModel, reps=300)
    assert row.k == 3
    assert [row.bias, row.overfit, row.shortfall] == pytest.approx([3, 1.5, 1.5], abs=0.05)


def test_discrete_models_condition_on_no_empty_category():
    n, p, events = 20, 0.1, np.arange(1, 20)
    mass = stats.binom.pmf(events, n, p)
    llf = events * np.log(events / n) + (n - events) * np.log1p(-events / n)
    mell = n * (p * np.log(events / n) + (1 - p) * np.log1p(-events / n))
    simulation = simulate_mell("y ~ 1", stats.bernoulli(p), nobs=n, family=sm.families.Binomial(), rng=0)
    row = simulation.table.iloc[0]
    assert simulation.left_out == pytest.approx(1 - mass.sum(), abs=0.025)
    assert row.bias == pytest.approx(mass @ (llf - mell) / mass.sum(), abs=3.5 * row.bias_se)
    assert row.mell == pytest.approx(mass @ mell / mass.sum(), abs=0.03)
    assert f"{simulation.left_out:.1%} of the samples were left out" in str(simulation)


def test_standard_errors_match_the_spread_between_runs():
    rows = pd.DataFrame([first("y ~ 1", stats.norm(), nobs=25, reps=100, rng=seed) for seed in range(60)])
    assert ((rows.bias - 50 / 22) / rows.bias_se).std() == pytest.approx(1, abs=0.3)


def test_fixed_parameters_do_not_count():
    fixed = {"both": {"loc": 0, "scale": 1}, "scale": {"scale": 1}, "loc": {"loc": 0}}
    candidates = {name: Candidate("y ~ 1", model_kwargs=values) for name, values in fixed.items()}
    table = simulate_mell(candidates, stats.norm(), nobs=20, model=GaussianModel, rng=0).table
    assert list(table.model) == list(fixed)
    assert list(table.k) == [0, 1, 1]
    assert list(table.bias) == pytest.approx([0, 1, 20 / 18], abs=0.07)
    assert table.mell[0] == pytest.approx(-20 * stats.norm.entropy())


@pytest.mark.parametrize(("criterion", "price"), [("aic", 2), ("bic", np.log(20))])
def test_selected_is_the_chance_that_the_criterion_picks_a_candidate(criterion, price):
    candidates = [Candidate("y ~ 1", model_kwargs={"scale": 1, **loc}) for loc in ({}, {"loc": 0})]
    table = simulate_mell(
        candidates, stats.norm(), nobs=20, model=GaussianModel, criterion=criterion, rng=0
    ).table
    assert list(table.selected) == pytest.approx(
        [stats.chi2.sf(price, 1), stats.chi2.cdf(price, 1)], abs=0.025
    )


def test_left_sides_are_brought_to_one_scale():
    truth, n = stats.lognorm(0.5, scale=np.e), 50
    table = simulate_mell(["np.log(y) ~ 1", "y ~ 1", "I(1000 * y) ~ 1"], truth, nobs=n, reps=400, rng=0).table
    alone = first("np.log(y) ~ 1", truth, nobs=n, reps=400)
    assert table.mell[0] + table.shortfall[0] == pytest.approx(-n * truth.entropy())
    assert table.mell[0] == pytest.approx(alone.mell - n)
    assert table.mell[2] == pytest.approx(table.mell[1], abs=1e-4)
    assert table.selected[0] > 0.9
    assert table.selected[2] == 0


@pytest.mark.parametrize(
    ("formula", "truth", "keywords"),
    [
        ("y ~ 1", stats.cauchy(), {"model": GaussianModel}),
        ("y ~ 1", stats.t(2), {}),
        ("I(2 * y) ~ 1", stats.cauchy(), {}),
        ("I(1 / y) ~ 1", stats.expon(), {}),
        ("y ~ 1", stats.halfcauchy(), {"family": sm.families.Gamma()}),
        ("y ~ 1", stats.norm(), {"nobs": 3}),
    ],
)
def test_an_infinite_expectation_is_said_and_not_averaged(formula, truth, keywords):
    simulation = simulate_mell(formula, truth, **{"nobs": 30, **keywords}, reps=40, rng=0)
    row = simulation.table.iloc[0]
    assert (row.mell, row.bias) == (-np.inf, np.inf)
    assert np.isfinite(row.llf)
    assert np.isnan(row.bias_se)
    assert "minus infinity" in str(simulation)


def test_a_heavy_tail_with_a_finite_expectation_is_averaged():
    assert np.isfinite(first("I(2 * y) ~ 1", stats.t(3), nobs=30, reps=40).mell)


@pytest.mark.parametrize(
    "truth", [stats.laplace(1, 2), stats.gamma(0.5), stats.uniform(), stats.poisson(3, loc=2)]
)
def test_quadrature_has_the_moments_of_the_distribution(truth):
    nodes = quadrature.of_distribution(truth)
    moments = [(nodes.weights * nodes.values**power).sum() for power in (1, 2)]
    assert moments == pytest.approx([truth.moment(1), truth.moment(2)], rel=1e-8)


def test_a_distribution_that_quadrature_cannot_serve_is_sampled():
    truth = stats.rv_histogram(([1, 0, 2], [0, 1, 2, 3]))
    assert quadrature.of_distribution(truth) is None
    sampled, exact = (first(formula, truth, nobs=40, reps=500) for formula in ("I(y + 0) ~ 1", "y ~ 1"))
    assert sampled.bias == pytest.approx(exact.bias, abs=4 * sampled.bias_se)


def test_table_print_and_plot():
    candidates = {"thin <b>": "y ~ 1", "heavy": Candidate("y ~ 1", model=CauchyModel)}
    simulation = simulate_mell(candidates, stats.t(1), nobs=20, reps=40, rng=0)
    assert list(simulation.table.columns) == COLUMNS
    assert "t(1)" in str(simulation)
    assert f"{simulation.table.bias[1]:.3f}" in str(simulation)
    assert "thin &lt;b&gt;" in simulation._repr_html_()
    assert simulation.plot().axes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nobs": None}, "Give nobs="),
        ({"nobs": 2.5}, "nobs must be a whole number"),
        ({"nobs": 1}, "Only 0 of 20 samples"),
        ({"reps": 5}, "reps must be a whole number of at least 20"),
        ({"truth": stats.t}, "needs its parameters"),
        ({"truth": stats.norm(0, -1)}, "valid parameters"),
        ({"truth": stats.norm([0, 1])}, "one number each"),
        ({"truth": [1, 2, 3]}, "not a list"),
        ({"candidates": []}, "no candidates"),
        ({"candidates": [3]}, "not a int"),
        ({"candidates": "y ~ x"}, "no column 'x'"),
        ({"candidates": "standardize(y) ~ 1"}, "depends on the other rows"),
        ({"criterion": "loo"}, "function of"),
        ({"data": pd.DataFrame()}, "goes with a fitted result"),
        ({"family": sm.families.Poisson()}, "Poisson|count"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(AicextError, match=message):
        simulate_mell(**{"candidates": "y ~ 1", "truth": stats.norm(), "nobs": 10, "reps": 20, **arguments})
