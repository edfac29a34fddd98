import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import aicext
from aicext import AicextWarning
from aicext.mell import eic
from aicext.mell.replicates import mean_of
from tests.mell import oracles
from tests.mell.oracles import matrix, sample


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("response", ["y", "count"])
def test_each_replicate_equals_a_plain_refit(response, clustered, monkeypatch):
    data = sample(0, 60)
    exog, endog, weights = matrix(data, "x0", "x1"), data[response].to_numpy(), data.w.to_numpy()
    if response == "y":
        result, terms = sm.WLS(endog, exog, weights).fit(), oracles.linear(exog, endog, weights)
    else:
        result, terms = sm.Poisson(endog, exog).fit(disp=0), oracles.poisson(exog, endog)
    drawn, seen, draw = [], [], eic.draw_counts
    monkeypatch.setattr(eic, "draw_counts", lambda *task: drawn.append(draw(*task)) or drawn[-1])
    monkeypatch.setattr(eic, "mean_of", lambda values, noise: seen.append(values) or mean_of(values))
    aicext.bias(result, "eic", reps=10, rng=0, cluster=data.c if clustered else None)
    rows = np.arange(60)
    expected = [
        (counts - 1) @ (terms(np.repeat(rows, counts.astype(int))) - terms(rows)) for counts in drawn[0]
    ]
    np.testing.assert_allclose(seen[0], expected, atol=1e-5)
    assert (data.assign(counts=drawn[0][0]).groupby("c").counts.nunique() == 1).all() == clustered


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("response", ["y", "count"])
def test_the_noise_that_is_taken_off_has_mean_zero(response, clustered, monkeypatch):
    data = sample(1, 100)
    family = sm.families.Gaussian() if response == "y" else sm.families.Poisson()
    result = smf.glm(
        f"{response} ~ x0", data, family=family, var_weights=data.w if response == "y" else None
    ).fit()
    options = {"reps": 6000, "rng": 0, "cluster": "c" if clustered else None}
    reduced = aicext.bias(result, "eic", **options)
    monkeypatch.setattr(eic, "mean_of", lambda values, noise: mean_of(values))
    plain = aicext.bias(result, "eic", **options)
    assert reduced.estimate == pytest.approx(plain.estimate, abs=3.5 * plain.se)
    assert reduced.se < plain.se


def test_a_huge_table_is_resampled_by_its_counts():
    result = aicext.CategoricalModel(list("abc"), freq_weights=[10**7, 10**6, 10**5]).fit()
    assert aicext.bias(result, "eic", rng=0).estimate == pytest.approx(2, abs=0.01)


def test_the_means_on_laplace_data():
    rng = np.random.default_rng(0)
    fits = [aicext.GaussianModel(rng.laplace(size=100)).fit() for _ in range(150)]
    for method, expected in {"tic": 3.16, "eic": 3.32, "loo": 3.59}.items():
        found = [aicext.bias(fit, method, reps=100, rng=rng).estimate for fit in fits]
        assert np.mean(found) == pytest.approx(expected, abs=3 * np.std(found) / np.sqrt(150))


@pytest.mark.parametrize("family", [sm.families.Gaussian, sm.families.Poisson])
@pytest.mark.parametrize(("level", "rows"), [("A", 2), ("z", 1), ("z", 3)])
def test_a_rare_level_fails_replicates_and_is_named(family, level, rows):
    data = sample(4, 80)
    data.loc[: rows - 1, ["g", "count"]] = level, 3
    with pytest.warns(AicextWarning, match=f"g = '{level}' has {rows} row"):
        found = aicext.bias(smf.glm("count ~ x0 + g", data, family=family()).fit(), "eic", rng=0)
    assert found.n_failed == pytest.approx(1000 * (1 - rows / 80) ** 80, rel=0.4)
    assert np.isnan(found.estimate) == (rows < 3)


def test_a_rare_indicator_is_named_in_a_fit_to_arrays():
    data = sample(4, 40).assign(flag=np.arange(40) == 3)
    with pytest.warns(AicextWarning, match="x2 = '1' has 1 row"):
        aicext.bias(sm.OLS(data.y.to_numpy(), matrix(data, "x0", "flag")).fit(), "eic", rng=0)


def test_memory_does_not_grow_with_the_replicates():
    result = aicext.GaussianModel(np.random.default_rng(0).normal(size=10_000)).fit()
    tracemalloc.start()
    aicext.bias(result, "eic", reps=1000, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 1000 * 8 / 5


def test_a_probability_of_one_for_a_row_without_the_event_fails_the_replicate():
    data = {"x": [0] * 40 + [1] * 20, "hit": [0, 0, 0, 1] * 10 + [1] * 17 + [0] * 3}
    selection = aicext.compare(["hit ~ x"], data, family=sm.families.Binomial(sm.families.links.Log()))
    logit = aicext.compare(["hit ~ x"], data, family=sm.families.Binomial())
    with pytest.warns(AicextWarning, match="no finite value"):
        tables = [each.bias("eic", reps=100, rng=0) for each in (selection, logit)]
    assert tables[0].eic[0] == pytest.approx(tables[1].eic[0], rel=1e-4)
