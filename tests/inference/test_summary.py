"""What a selection says of itself."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.iolib.summary import Summary

import aicext
from aicext.errors import AicextError, AicextWarning
from tests.inference.by_hand import frame


def words(summary):
    return " ".join(summary.as_text().split())


def test_summary_states_the_facts():
    data = frame().assign(answer=lambda d: np.where(d.hit, "yes", "no"))
    data.loc[[101, 102], "z"] = np.nan
    with pytest.warns(AicextWarning, match="left out"):
        selection = aicext.all_subsets(
            "answer ~ x + z", data, family=sm.families.Binomial(), criterion="aicc"
        )
    summary = selection.summary(top=3)
    assert isinstance(summary, Summary)
    best = selection.table.iloc[0]
    for expected in (
        "the probability of 'yes'",
        "GLM Binomial, logit link",
        "all subsets; 4 models",
        "Criterion: AICc",
        "Observations: 58",
        "z: 2",
        f"0 {best.model} {best.k} {best.llf:.2f} {best.aicc:.2f} 0.00 {best.weight:.3f}",
        "1 more model,",
    ):
        assert expected in words(summary)
    assert "relative" not in words(summary)
    assert "not exact" not in words(summary)


def test_the_level_that_statsmodels_modelled_is_named():
    data = frame().assign(answer=lambda d: np.where(d.hit, "yes", "no"))
    fit = smf.glm("answer ~ x", data, family=sm.families.Binomial()).fit()
    assert "answer[no], against answer[yes]" in words(aicext.compare([fit]).summary())


def test_part_of_the_space_is_said_to_be_so():
    data = frame()
    leaders, steps = aicext.best_subsets("y ~ x + z + g", data, top=3), aicext.stepwise("y ~ x + z + g", data)
    for selection in (leaders, steps, aicext.all_subsets("y ~ x + z + g", data).confidence_set(0.5)):
        held = selection.confidence_set(1).average()
        for text in (words(selection.summary()), repr(selection), words(held.summary())):
            assert f"relative to the {len(selection)} model" in text
            assert ("not exact" in text) == (selection is steps)


def test_c_hat_failures_notes_and_checks_are_shown():
    data = frame().assign(n=lambda d: d.n * 7, twin=lambda d: d.x)
    counts = {"family": sm.families.Poisson()}
    assert "c_hat: 2.5" in words(
        aicext.compare(["n ~ x"], data, criterion="qaic", c_hat=2.5, **counts).summary()
    )
    text = words(aicext.compare(["n ~ x + twin", "n ~ z"], data, **counts).summary())
    assert "n ~ x + twin [1]" in text
    assert "[1] aliased columns" in text
    assert "overdispers" in text.lower()
    with pytest.warns(AicextWarning, match="no valid score"):
        selection = aicext.compare(["y ~ x", "y ~ double"], data.assign(double=2 * data.y))
    assert "'y ~ double': it fits perfectly" in words(selection.summary())
    assert "1 candidate had no valid score" in repr(selection)


def test_long_formulas_are_written_as_changes_to_the_best():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 60))).add_prefix("measurement_")
    data["y"] = data.iloc[:, :57].sum(axis=1) + rng.normal(size=300)
    selection = aicext.all_subsets("y ~ .", data, keep=list(data.columns[:57]))
    summary = selection.summary()
    assert max(map(len, summary.as_text().splitlines())) <= 100
    assert len(repr(selection).splitlines()) < 35
    assert f"(best) is {selection.table['model'][0]}" in words(summary)
    (changed,) = selection.terms.columns[selection.terms.loc[0] != selection.terms.loc[1]]
    assert f"1 (best) {'+' if selection.terms.loc[1, changed] else '-'} {changed} " in words(summary)


def test_printing_shows_the_top_rows_alone():
    selection = aicext.all_subsets("y ~ x + z + g + hours + n + hit", frame())
    assert repr(selection).count("y ~") == selection._repr_html_().count("y ~") == 10
    assert "54 more models" in repr(selection)
    assert selection.summary(top=None).as_text().count("y ~") >= 64
    assert "table" not in vars(selection)
    with pytest.raises(AicextError, match="top"):
        selection.summary(top=0)


def test_names_stay_text():
    data = frame().rename(columns={"x": "a_b", "z": "50%", "y": "<y>"})
    selection = aicext.compare(["Q('<y>') ~ a_b + I(hours<2) + Q('50%')"], data)
    for summary in (selection.summary(), selection.average().summary()):
        assert "hours &lt; 2" in summary.as_html().replace("hours&lt;2", "hours &lt; 2")
        assert "<y>" not in summary.as_html() + summary.as_latex() + selection._repr_html_()
        assert r"a\_b" in summary.as_latex()
        assert r"50\%" in summary.as_latex()


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ({"exposure": "hours"}, ["Exposure: hours"]),
        (
            {"offset": np.linspace(0, 1, 60), "freq_weights": "f"},
            ["Offset: given as", "Frequency weights: f"],
        ),
        ({"cluster": "site"}, ["Clusters: 12, by site"]),
        ({"sampling_weights": "hours"}, ["Sampling weights: hours", "AIC (design-based)"]),
    ],
)
def test_every_summary_states_what_the_fits_were_given(options, lines):
    data = frame().assign(site=np.arange(60) // 5, f=2)
    selection = aicext.compare(["n ~ x", "n ~ 1"], data, family=sm.families.Poisson(), **options)
    for owner in (
        selection,
        selection.average(),
        selection.diagnose(reps=20),
        selection.bootstrap(4, bias=False, rng=0),
    ):
        assert all(line in words(owner.summary()) for line in lines)


def test_groups_and_the_kind_of_standard_error_are_stated():
    data = frame().assign(site=np.arange(60) // 5)
    fit = smf.glm("n ~ x", data, family=sm.families.Poisson(), exposure=data.hours).fit(cov_type="HC0")
    for selection, lines in [
        (aicext.compare(["y ~ x"], data), ["Standard errors: model-based"]),
        (aicext.compare(["y ~ x"], data, cluster="site"), ["Standard errors: clustered"]),
        (aicext.compare(["y ~ x"], data, model=sm.MixedLM, groups="site"), ["Groups: 12, by site"]),
        (
            aicext.compare([smf.mixedlm("I(x + site) ~ 1", data, groups=data.site // 4).fit(reml=False)]),
            ["Groups: 3"],
        ),
        (aicext.compare([fit]), ["Exposure: given as values", "Standard errors: HC0"]),
    ]:
        assert all(
            line in words(owner.summary()) for line in lines for owner in (selection, selection.average())
        )
