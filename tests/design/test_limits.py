"""Formulas and simulations that would run until memory ends are refused before they start."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import aicext
from tests.design.helpers import learn, sample

DATA = sample().assign(**{f"v{at}": np.arange(80.0) for at in range(60)})
PAIRS = " + ".join(f"v{at}:v{at + 30}" for at in range(30))


@pytest.mark.parametrize(
    "term",
    [
        f"({PAIRS})**30",
        "(.)**1000000000",
        "(v0*v1*v2*v3*v4*v5*v6*v7*v8*v9)**1000",
        "I(x**9**9**9)",
        "C(k**9**9**9)",
        "bs(x, 10**9)",
        "bs(x, knots=[], degree=10**9)",
        "bs(x, None, [0], 400)",
        "cr(x, knots=np.linspace(-1, 1, 10**5))",
        "te(bs(x, df=100), bs(z, df=100), bs(v0, df=100))",
        "np.vander(x, 10**8)",
        "np.polynomial.legendre.legvander(x, deg=10**8)",
    ],
)
def test_an_absurd_term_is_refused(term):
    with pytest.raises(aicext.AicextError, match="limit"):
        learn(f"y ~ {term}", DATA)


def test_ordinary_powers_and_degrees_pass():
    design = learn("y ~ (x + z)**1000000000 + I(x**2**2) + np.vander(z, 3) + bs(x, df=15, degree=15)", DATA)
    assert len(design.column_names) == 1 + 3 + 1 + 3 + 15


@pytest.mark.parametrize(("nobs", "reps"), [(10**10, 20), (20, 10**11), (10**6, 10**6)])
def test_an_absurd_simulation_is_refused(nobs, reps):
    with pytest.raises(aicext.AicextError, match="past the limit"):
        aicext.simulate_mell("y ~ 1", stats.norm(), nobs=nobs, reps=reps)


def test_a_truth_of_absurd_frequencies_is_refused():
    truth = sm.GLM.from_formula(
        "k ~ x", DATA, family=sm.families.Poisson(), freq_weights=np.full(80, 1e9)
    ).fit()
    with pytest.raises(aicext.AicextError, match="past the limit"):
        aicext.simulate_mell("k ~ x", truth)
