import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.discrete.conditional_models import ConditionalLogit, ConditionalPoisson, ConditionalResults

import aicext
from aicext import IncomparableError
from tests.reference import dataset

pytestmark = pytest.mark.filterwarnings("ignore:Dropped", "ignore::UserWarning:statsmodels")


def test_a_conditional_logit_is_rs_clogit():
    data = dataset("datasets/infert")

    def model(*columns):
        return ConditionalLogit(data.case, data[list(columns)], groups=data.stratum)

    fits = {"both": model("spontaneous", "induced").fit(maxiter=1), "one": model("induced").fit()}
    selection = aicext.compare(fits)
    assert selection.table.loc[0, ["k", "llf"]].tolist() == pytest.approx([2, -64.202236924])
    assert selection.nobs == 248
    assert selection.best.bse.tolist() == pytest.approx(model("spontaneous", "induced").fit().bse, rel=1e-3)
    assert "odds ratio" in str(selection.average().summary(exponentiate=True))
    assert "spontaneous" in str(selection.best.summary())
    # The women were matched on age.
    unfinished = ConditionalResults(model("spontaneous", "induced", "age"), np.zeros(3), np.eye(3), 1)
    aliased = aicext.compare([unfinished]).table
    assert (aliased.k[0], "aliased" in aliased.notes[0]) == (2, True)
    with pytest.raises(IncomparableError, match="conditioning on the total cases"):
        aicext.compare([fits["one"], sm.Logit(data.case, data[["induced"]]).fit(disp=0)])


def test_a_conditional_poisson_is_multinomial():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=90), "g": np.arange(90) // 3, "shift": rng.random(90)})
    data["y"] = np.where(data.g == 0, 2, rng.poisson(np.exp(1 + data.x / 2)))
    fit = ConditionalPoisson(data.y, data[["x"]], groups=data.g, offset=data["shift"]).fit()
    data["rate"] = np.exp(fit.params["x"] * data.x + data["shift"])
    groups = [rows for _, rows in data.groupby("g") if rows.y.nunique() > 1]
    expected = sum(stats.multinomial.logpmf(list(d.y), d.y.sum(), d.rate / d.rate.sum()) for d in groups)
    found = aicext.likelihood(fit)
    assert (found.llf, found.k, found.nobs) == pytest.approx((expected, 1, 3 * len(groups)))
    assert "counts are equal" in found.notes[0]
    with pytest.raises(IncomparableError):
        aicext.compare([fit, ConditionalPoisson(data.y, data[["x"]], groups=data.index % 30).fit()])
