"""An average's frame, its tests of hypotheses, its standardized coefficients and its plots of effects."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure

import aicext
from tests.inference.by_hand import average, frame, mix, t_over_z

DATA = frame()


def test_a_hypothesis_is_tested_as_its_mixture_over_the_models():
    selection = aicext.all_subsets("y ~ x + z", DATA, model=sm.OLS)
    fits = [selection.result(row) for row in range(4)]
    tests = [fit.t_test([{"x": 1, "z": -1}.get(name, 0) for name in fit.params.index]) for fit in fits]
    values, errors = (
        np.array([np.ravel(getattr(test, name)) for test in tests]) for name in ("effect", "sd")
    )
    mean, _, adjusted = mix(values, errors, selection.table["weight"], t_over_z(fits))
    found = selection.average()
    np.testing.assert_allclose(found.t_test("x - z = 0.1").tvalue, (mean - 0.1) / adjusted)
    table = found.summary_frame(0.1)
    np.testing.assert_allclose(found.t_test(np.eye(3)).pvalue, table["pvalue"])
    np.testing.assert_allclose(found.t_test(np.eye(3)).conf_int(0.1), table[["ci_lower", "ci_upper"]])
    assert "c0" in str(found.t_test("x = z"))


def test_standardized_coefficients_are_those_of_scaled_columns():
    scaled = DATA.assign(x=DATA.x / DATA.x.std(), hours=DATA.hours / DATA.hours.std())
    raw, expected = (
        aicext.all_subsets("hit ~ x + hours + g", data, family=sm.families.Binomial())
        for data in (DATA, scaled)
    )
    found = pickle.loads(pickle.dumps(raw.average(standardize=True)))
    np.testing.assert_allclose(
        found.summary_frame(exponentiate=True), expected.average().summary_frame(exponentiate=True), rtol=1e-6
    )
    np.testing.assert_allclose(found.predict(), raw.average().predict())
    assert "per standard deviation" in found.notes[0]


@pytest.mark.parametrize(("column", "by", "count"), [("x", "g", 3), ("g", None, 1), ("x", "site", 10)])
def test_a_plot_draws_the_table_of_effects(column, by, count):
    found, ax = aicext.all_subsets("y ~ x * g", DATA).average(), Figure().subplots()
    found.plot_effect(column, by=by, ax=ax, labels={column: "$1 to $2"}).canvas.draw()
    assert len(ax.lines) == count
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    values = ax.lines[0].get_xdata() if column == "x" else None
    np.testing.assert_allclose(drawn, found.effects(column, values, by=by)["estimate"])
    assert ax.get_xlabel() == r"\$1 to \$2"


def test_the_fits_that_a_search_of_many_rows_keeps_are_those_of_plain_fitting():
    selection = aicext.all_subsets("hit ~ x + z", frame(nobs=5000), family=sm.families.Binomial())
    fits = [selection.result(row) for row in range(4)]
    expected = average(fits, selection.table["weight"])
    np.testing.assert_allclose(
        selection.average().summary_frame().loc[expected.index].iloc[:, :3], expected, rtol=1e-6
    )
