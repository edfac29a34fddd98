import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

import aicext
from aicext import AicextError, FitError, IncomparableError, likelihood

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:statsmodels", "ignore::RuntimeWarning")


def cox(data, columns=("x",), **keywords):
    return sm.PHReg(data.amount, data[list(columns)], **{"status": data.yes, **keywords}).fit()


def test_cox_counts_events(data):
    result = cox(data)
    eta = data.x * result.params[0]
    expected = sum(
        eta[i] - special.logsumexp(eta[data.amount >= data.amount[i]]) for i in data.index[data.yes == 1]
    )
    found = likelihood(result)
    assert (found.llf, found.k, found.nobs) == pytest.approx((expected, 1, data.yes.sum()))
    assert aicext.compare({"x": result, "z": cox(data, "z")}).table.model[0] == "x"


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"ties": "efron"}, "ties"),
        ({"strata": np.arange(240) % 2}, "strata"),
        ({"status": np.ones(240)}, "response"),
    ],
)
def test_cox_rivals_must_share_their_risk_sets(keywords, reason, data):
    with pytest.raises(IncomparableError, match=reason):
        aicext.compare({"plain": cox(data), "rival": cox(data, **keywords)})


def test_a_short_cox_fit_is_refused(data):
    with pytest.raises(FitError, match="not at its maximum"):
        likelihood(sm.PHReg(data.amount, data[["x"]]).fit(method="nm", maxiter=2))


@pytest.mark.parametrize("nobs", [12, 150])
def test_a_short_fit_of_a_column_that_orders_all_times_is_finished(nobs):
    time = np.arange(1.0, nobs + 1)
    selection = aicext.compare([sm.PHReg(time, -time[:, None]).fit(method="nm", maxiter=2)])
    assert selection.table.llf[0] == pytest.approx(0, abs=1e-6)
    assert "separation" in selection.table.notes[0]
    assert likelihood(selection.best).llf == pytest.approx(0, abs=1e-6)


def test_a_status_of_one_and_two_is_refused(data):
    with pytest.raises(AicextError, match="status of 0 or 1"):
        likelihood(cox(data, status=1 + data.yes))


@pytest.mark.parametrize("options", [{}, {"method": "nm", "maxiter": 2}])
def test_the_groups_of_a_fit_are_its_clusters(options, data):
    groups = np.arange(240) // 4
    own = aicext.compare([sm.PHReg(data.amount, data[["x"]], data.yes).fit(groups=groups, **options)])
    written = aicext.compare(["Surv(amount, yes) ~ x"], data, cluster=groups)
    assert own.average().bse["x"] == pytest.approx(written.average().bse["x"])
    assert own.bias("tic").tic[0] == pytest.approx(written.bias("tic").tic[0])
