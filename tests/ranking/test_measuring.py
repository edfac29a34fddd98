import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config

import aicext
from aicext import AicextError, AicextWarning
from aicext._utils.random import resample_counts
from tests.mell import oracles
from tests.mell.oracles import held_out, matrix, sample
from tests.reference import dataset
from tests.versions import BUILDS_EMPTY_MODELS

MODELS = {
    "linear": ("y", {}),
    "weighted": ("y", {"weights": "w"}),
    "frequencies": ("y", {"family": sm.families.Gaussian(), "freq_weights": "f", "offset": "w"}),
    "poisson": ("count", {"family": sm.families.Poisson(), "exposure": "w"}),
    "gamma": ("size", {"family": sm.families.Gamma(sm.families.links.Log())}),
}


def by_model(selection):
    return selection.table.set_index("model")[selection.criterion].sort_index()


@given(
    st.integers(0, 1000),
    st.sampled_from(list(MODELS)),
    st.sampled_from(["tic", "loo"]),
    st.sampled_from(["x0 + x1 + g", "0 + x0 + g", "x0 + I(2 * x0)"]),
    st.sampled_from([None, "c"]),
)
def test_a_criterion_equals_that_of_each_fitted_result(seed, model, criterion, right, cluster):
    (response, options), data = MODELS[model], sample(seed, 60)
    selection = aicext.all_subsets(
        f"{response} ~ {right}", data, criterion=criterion, cluster=cluster, **options
    )
    if right.startswith("0") and not BUILDS_EMPTY_MODELS:
        selection = selection.subset(selection.terms.any(axis=1))
    clusters = None if cluster is None else data.c
    expected = [
        aicext.bias(selection.result(row), criterion, cluster=clusters).criterion
        for row in range(len(selection))
    ]
    np.testing.assert_allclose(selection.table[criterion], expected, rtol=1e-6)


def test_eic_shares_its_resamples_with_the_table_and_with_a_single_fit():
    selection = aicext.all_subsets("y ~ x0 + x1", sample(0, 60), criterion="eic", rng=3)
    table = selection.bias("eic")
    np.testing.assert_allclose(selection.table.eic, -2 * (selection.table.llf - table.eic))
    assert table.eic[0] == pytest.approx(aicext.bias(selection.best, "eic", rng=3).estimate)
    assert list(table.eic_rank) == [1, 2, 3, 4]


def test_the_table_has_its_columns_and_ranks():
    selection = aicext.all_subsets("y ~ x1 + x2 + x3 + x4", dataset("MASS/cement"))
    table = selection.bias(top=None)
    assert list(table) == [
        "model",
        "k",
        "aicc_penalty",
        "loo",
        "loo_se",
        "loo_rank",
        "tic",
        "tic_se",
        "tic_rank",
    ]
    np.testing.assert_allclose(table.aicc_penalty, 13 * table.k / (12 - table.k))
    assert list(table.sort_values("loo_rank").model) == list(selection.rerank("loo").table.model)
    assert len(selection.bias()) == 10
    assert "Rows are assumed independent" in table._repr_html_()
    assert type(table[["k", "loo"]]) is pd.DataFrame


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_ranks_by_a_bias_do_not_depend_on_the_unit_of_the_criterion(unit):
    def gcv(llf, nobs, k):
        return np.exp(-2 * llf / nobs) / (1 - k / nobs) ** 2

    data = sample(3, 60).assign(y=lambda data: data.y * unit)
    formulas = ["y ~ 1", "y ~ x1", "y ~ x0", "y ~ x0 + x1", "y ~ I(3 * x0)"]
    selection = aicext.compare(formulas, data, criterion=gcv)
    ranked = selection.bias("loo").sort_values("loo_rank").model
    assert list(ranked) == list(aicext.compare(formulas, sample(3, 60), criterion="loo").table.model)


def test_a_missing_estimate_says_why_in_the_table_and_fails_alone_in_a_ranking():
    data = dataset("MASS/cement")
    selection = aicext.compare(["y ~ x1 + x2 + x3 + x4", "y ~ 1"], data, rng=0)
    with pytest.warns(AicextWarning, match="dominates"):
        table = selection.bias("eic")
    assert list(table.eic_rank.isna()) == [True, False]
    assert "dominates" in repr(table)
    with pytest.warns(AicextWarning, match=r"'y ~ x1 \+ x2 \+ x3 \+ x4'.*dominates.*parametric"):
        reranked = selection.rerank("eic")
    assert list(reranked.table.model) == ["y ~ 1"]
    assert len(reranked.rerank("aic").table) == 2


def test_failed_replicates_are_warned_of_once_in_a_search():
    data = sample(1, 80)
    data.loc[:2, "g"] = "z"
    with pytest.warns(AicextWarning, match="g = 'z' has 3 rows") as caught:
        aicext.stepwise("y ~ x0 + x1 + g", data, criterion="eic", rng=0)
    assert len(caught) == 1


@pytest.mark.parametrize("search", [aicext.all_subsets, aicext.stepwise])
@pytest.mark.parametrize("model", [None, sm.GLS])
def test_an_unpredictable_row_is_left_out_for_every_candidate(search, model):
    data = sample(2, 40)
    data.loc[5, ["g", "y"]] = "z", 30
    with pytest.warns(AicextWarning, match=r"1 row \('5'\) for every candidate"):
        selection = search("y ~ x0 + g", data, criterion="loo", model=model)
    for formula, value in by_model(selection).items():
        terms = oracles.linear(smf.ols(formula, data).exog, data.y.to_numpy())
        assert value == pytest.approx(-2 * np.delete(held_out(terms, np.arange(40)), 5).sum())
    with pytest.warns(AicextWarning, match="for every candidate"):
        assert list(selection.bias("loo").loo_rank) == list(range(1, len(selection) + 1))
    assert "leaves out 1 row" in str(selection.summary())


def test_a_transformed_response_is_scored_on_the_original_scale_without_the_rows_left_out():
    data = sample(3, 40)
    data.loc[5, "g"] = "z"
    with pytest.warns(AicextWarning, match="leaves out"):
        values = by_model(aicext.compare(["size ~ g", "np.log(size) ~ x0"], data, criterion="loo"))
    logs = np.log(data["size"].to_numpy())
    expected = held_out(oracles.linear(matrix(data, "x0"), logs), np.arange(40)) - logs
    assert values["np.log(size) ~ x0"] == pytest.approx(-2 * np.delete(expected, 5).sum())


@pytest.mark.parametrize("cluster", [None, "c"])
def test_rows_in_another_order_get_the_same_units_and_resamples(cluster):
    data = sample(4, 50)
    shuffled = data.sample(frac=1, random_state=0)
    fits = {
        name: smf.poisson("count ~ x0", rows).fit(disp=0) for name, rows in {"a": data, "b": shuffled}.items()
    }
    table = aicext.compare(fits, cluster=cluster).bias(["loo", "tic", "eic"], reps=50)
    for method in ("loo", "tic", "eic"):
        assert table[method][0] == pytest.approx(table[method][1])


def test_clusters_may_be_given_later_in_any_form():
    data = sample(5, 60).set_axis(np.arange(60)[::-1])
    data.iloc[[2, 7], 0] = np.nan
    with pytest.warns(AicextWarning, match="left out"):
        plain, clustered = (aicext.all_subsets("y ~ x0", data, cluster=cluster) for cluster in (None, "c"))
    for cluster in ("c", data.c, data.c.sort_index(), data.c.to_numpy(), data.dropna().c.to_numpy()):
        pd.testing.assert_frame_equal(plain.bias(cluster=cluster), clustered.bias())
    assert plain.bias().loo[0] != clustered.bias().loo[0]


@pytest.mark.parametrize("cluster", [None, "c"])
@pytest.mark.parametrize("criterion", ["tic", "loo"])
@pytest.mark.parametrize(
    "options",
    [{}, {"family": sm.families.Poisson()}, {"model": aicext.GaussianModel, "model_kwargs": {"scale": 2}}],
)
def test_a_resample_is_scored_like_its_rows(options, criterion, cluster):
    data = sample(6, 60)
    options = options | {"criterion": criterion, "cluster": cluster}
    problem = aicext.all_subsets("count ~ x0 + x1", data, **options)._ranking.problem
    counts = resample_counts(0, 1, np.ones(60), problem.clusters)[0]
    rows = data.loc[data.index.repeat(counts.astype(int))]
    rows = rows.assign(c=rows.c * 100 + rows.groupby(level=0).cumcount()).reset_index(drop=True)
    expected = aicext.all_subsets("count ~ x0 + x1", rows, **options).table[criterion]
    np.testing.assert_allclose(problem.solve(counts).value, expected, rtol=1e-6)


def test_forward_search_by_loo_with_more_columns_than_rows():
    data = sample(8, 25, 30)
    data = data.filter(like="x").assign(y=3 * data.x4 + 0.3 * data.y)
    assert "x4" in aicext.stepwise("y ~ .", data, criterion="loo", max_terms=5).table.model[0]


def test_a_selection_by_loo_survives_pickling_and_merging():
    data = sample(9, 40)
    selection = pickle.loads(pickle.dumps(aicext.stepwise("y ~ x0 + x1", data, criterion="loo")))
    merged = aicext.compare([selection, aicext.compare(["y ~ g"], data)], criterion="loo")
    assert merged.table.loo[0] == pytest.approx(selection.table.loo[0])


def test_workers_do_not_change_a_table():
    selection = aicext.all_subsets("hit ~ x0 + x1", sample(10, 80), family=sm.families.Binomial())
    with parallel_config(backend="threading"):
        one, two = (selection.bias(["eic", "parametric"], reps=50, rng=0, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def test_dependent_rows_are_refused_as_a_criterion():
    crossed = sample(11, 60).assign(a=np.arange(60) % 5, b=np.arange(60) % 6)
    with pytest.raises(AicextError, match="independent"):
        aicext.all_subsets("y ~ x0 + (1 | a) + (1 | b)", crossed, criterion="tic")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"methods": []}, "at least one"), ({"top": 0}, "top must"), ({"methods": "aic"}, "not known")],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(AicextError, match=message):
        aicext.compare(["y ~ x0"], sample(12, 20)).bias(**options)


@pytest.mark.parametrize("criterion", ["tic", "loo"])
def test_each_equation_of_a_multinomial_model_gets_the_candidates_columns(criterion):
    data = sample(13, 90)
    for formula, value in by_model(
        aicext.all_subsets("f ~ x0 + x1", data, model=sm.MNLogit, criterion=criterion)
    ).items():
        assert value == pytest.approx(
            aicext.bias(smf.mnlogit(formula, data).fit(disp=0), criterion).criterion
        )
