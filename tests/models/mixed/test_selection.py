"""Random terms through the whole of a `Selection`."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import aicext
from aicext import AicextError, Candidate, IncomparableError, MixedModel

POISSON = {"family": sm.families.Poisson(), "exposure": "t"}
BINOMIAL = {"family": sm.families.Binomial()}


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("n ~ x + z + (1 | g)", POISSON),
        ("y ~ (z | g) + x + z", {}),
        ("grade ~ 0 + x + z + (1 | g)", {"model": OrderedModel}),
    ],
)
def test_a_search_keeps_its_random_terms(formula, keywords, sites):
    table = aicext.all_subsets(formula, sites, **keywords).table
    assert len(table) == 4
    assert table.model.str.endswith("| g)").all()
    alone = [MixedModel.from_formula(each, sites, **keywords).fit() for each in table.model]
    assert_allclose(table.llf, [each.llf for each in alone], atol=1e-3)
    assert table.k.tolist() == [each.k for each in alone]


def test_random_structures_are_compared_on_common_rows(sites):
    holed = sites.assign(h=sites.h.mask(sites.index < 9))
    with pytest.warns(aicext.AicextWarning, match="h: 9"):
        selection = aicext.compare(["y ~ x", "y ~ x + (1 | g)", "y ~ x + (1 | h)"], holed)
    llf = selection.table.set_index("model").llf
    assert llf["y ~ x"] == pytest.approx(smf.ols("y ~ x", sites[9:]).fit().llf)
    plain = smf.mixedlm("y ~ x", sites[9:], groups="g").fit(reml=False)
    assert llf["y ~ x + (1 | g)"] == pytest.approx(plain.llf, abs=1e-4)


def test_a_table_uses_one_approximation_and_says_which(sites):
    one, crossed = "event ~ x + (1 | g)", "event ~ x + (1 | g) + (1 | h)"
    alone = aicext.compare([one], sites, **BINOMIAL)
    laplace = aicext.compare([one, "event ~ x"], sites, model_kwargs={"quadrature": 1}, **BINOMIAL)
    wanted = laplace.table.set_index("model").llf[one]
    assert abs(alone.table.llf[0] - wanted) > 0.01
    assert "adaptive quadrature" in alone.summary().as_text()
    for first in (one, alone, alone.best):
        both = aicext.compare([first, crossed], sites, **BINOMIAL)
        row = both.table.set_index("model").loc[one]
        assert row.llf == pytest.approx(wanted, abs=1e-5)
        assert row.notes.count("Laplace approximation may be poor") == 1
        assert "quadrature" not in both.summary().as_text()
    with pytest.raises(IncomparableError, match="Leave quadrature out"):
        aicext.compare([Candidate(one, model_kwargs={"quadrature": 9}), crossed], sites, **BINOMIAL)


def test_large_counts_get_no_note_on_laplace(sites):
    table = aicext.compare(["I(n + 3) ~ x + (1 | g)"], sites, model_kwargs={"quadrature": 1}, **POISSON).table
    assert table.notes[0] == ""


@pytest.mark.parametrize("random", ["zero", "known", "mean"])
def test_averages_weigh_each_kind_of_mean(random, sites):
    selection = aicext.compare(["n ~ x + (1 | g)", "n ~ x + z + (1 | g)"], sites, **POISSON)
    new = sites.iloc[[0, 50]]
    each = [selection.result(row).get_prediction(new, random=random) for row in range(2)]
    means, errors = np.array([[one.predicted_mean, one.se_mean] for one in each]).transpose(1, 0, 2)
    weights, average = selection.table.weight.to_numpy(), selection.average(random=random)
    found = average.get_prediction(new)
    assert_allclose(found.predicted_mean, weights @ means, rtol=1e-6)
    assert_allclose(found.se_mean**2, weights @ (errors**2 + (means - weights @ means) ** 2), rtol=1e-4)
    assert_allclose(average.predict().iloc[[0, 50]], weights @ means, rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(average)).predict(new), weights @ means, rtol=1e-6)
    assert average.predict(new).name == selection.best.predict(new, random=random).name


def test_effects_over_groups_read_the_columns_of_random_slopes(sites):
    selection = aicext.compare(["n ~ x + (z | g)"], sites, **POISSON)
    wanted = selection.best.predict(sites.assign(x=1), random="mean").mean()
    assert selection.average(random="mean").effects("x", [1]).estimate.item() == pytest.approx(wanted)
    with pytest.raises(AicextError, match="single rows"):
        selection.average(random="known").effects("x", [1])


def test_a_binomial_average_may_hold_models_without_effects(sites):
    formulas = [f"hits + I(6 - hits) ~ x{random}" for random in ("", " + (1 | h)")]
    selection = aicext.compare(formulas, sites, **BINOMIAL)
    plain, mixed = (
        selection.result(row).predict(sites[:2], **own) for row, own in enumerate([{}, {"random": "mean"}])
    )
    assert_allclose(
        selection.average(random="mean").predict(sites[:2]), selection.table.weight @ np.array([plain, mixed])
    )


def test_loo_leaves_out_whole_groups(sites):
    best = aicext.compare(["y ~ x + (1 | g)"], sites).best
    held_out = 0.0
    for _, own in sites.groupby("g"):
        rest = smf.mixedlm("y ~ x", sites.drop(own.index), groups="g").fit(reml=False, method="nm")
        cov = rest.scale * np.eye(8) + rest.cov_re.iloc[0, 0]
        held_out += stats.multivariate_normal.logpdf(own.y, rest.predict(own), cov)
    plain = smf.mixedlm("y ~ x", sites, groups="g").fit(reml=False)
    for fit in (best, plain):
        found = aicext.bias(fit, "loo")
        assert found.mell == pytest.approx(held_out, abs=2e-3)
        assert "15 groups" in found.notes[0]


def test_tic_sums_scores_by_top_level_group(sites):
    fit = MixedModel.from_formula(
        "y ~ x + (1 | top / g)", sites.assign(top=sites.g // 2, y=sites.y + sites.g // 2)
    ).fit()
    scores = fit.model.score_obs(fit.params)
    assert len(scores) == 8
    wanted = np.trace(np.linalg.solve(-fit.model.hessian(fit.params), scores.T @ scores))
    assert aicext.bias(fit, "tic").estimate == pytest.approx(wanted, rel=1e-3)


def test_crossed_designs_get_the_parametric_method_alone(sites):
    selection = aicext.compare(["y ~ x + (1 | g) + (1 | h)"], sites.assign(y=sites.y + sites.h))
    found = aicext.bias(selection.best, "parametric", reps=60, rng=0)
    assert 3 < found.estimate < 12
    for refused in (lambda: selection.bias("loo"), lambda: selection.bias("eic"), selection.bootstrap):
        with pytest.raises(AicextError, match="crossed"):
            refused()


def test_the_bootstrap_draws_groups(sites):
    selection = aicext.compare(["y ~ x + (1 | g)"], sites)
    limits = selection.bootstrap(60, rng=0, bias=False).conf_int(0.32).loc["Intercept"]
    # Drawing rows would give about half this spread.
    assert np.ptp(limits) / 2 == pytest.approx(selection.best.bse.Intercept, rel=0.3)


def check(selection, name):
    return selection.diagnose(reps=20, rng=0).checks.set_index("check").loc[name]


def test_the_diagnosis_counts_groups(sites):
    few = check(aicext.compare(["y ~ x + (1 | top)"], sites.assign(top=sites.g // 4)), "small sample")
    assert not few.ok
    assert "4 groups for the 2 parameters" in few.message
    assert "15 groups" in check(aicext.compare(["y ~ x + (1 | g)"], sites), "small sample").message


def test_following_the_advice_on_clusters_ends_the_caution(sites):
    sites = sites.assign(y=sites.y + np.sin(sites.g))
    before = check(aicext.compare(["y ~ x"], sites, cluster="g"), "dependence")
    assert not before.ok
    assert "(1 | g)" in before.message
    assert check(aicext.compare(["y ~ x + (1 | g)"], sites, cluster="g"), "dependence").ok


def test_overdispersion_is_judged_given_the_effects(sites):
    assert check(aicext.compare(["n ~ x + (1 | g)"], sites, **POISSON), "overdispersion").ok
    wide = aicext.compare(["I(3 * wide) ~ x + (1 | g)"], sites, family=sm.families.Poisson())
    assert not check(wide, "overdispersion").ok


def test_a_mixed_fit_as_the_truth(sites):
    """In balanced groups the likelihood is that of two normal samples, whose biases have a closed form."""
    truth = MixedModel.from_formula("y ~ (1 | g)", sites.assign(y=sites.z + sites.g)).fit()
    table = aicext.simulate_mell(["y ~ (1 | g)", "y ~ 1"], truth, reps=400, rng=0).table
    between, within = 15 * 2 / (15 - 3), 105 / (105 - 2)
    assert table.bias[0] == pytest.approx(between + within, abs=3 * table.bias_se[0])
    assert table.bias_se[0] < 0.4
    assert table.bias[1] > 8
