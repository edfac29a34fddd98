"""Separated fits in which a few far rows hide a regressor, against fits of the other rows alone."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import aicext
from aicext.mle import far_rows as module

F = sm.families
KINDS = ["logit", "probit", "poisson", "negative binomial", "multinomial", "ordered", "cox"]
N_FAR = 3


def far_rows(kind, ratio, *, in_a_sum, effect=0.6, seed=0):
    """Column c, or c − a − b, is `ratio` times larger on the first rows than z, which it equals elsewhere.

    Those rows are at the end of the response's range that a positive effect of z leads to. So are the last
    two, which `rare` separates in the plain way.
    """
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abdez"))
    far, rare = data.index < N_FAR, data.index >= 198
    eta, ends = (data.a + data.b) / 2 + effect * data.z, far | rare
    response, keywords = "y", {}
    if kind in ("logit", "probit"):
        data["y"] = 1 * ((rng.random(200) < special.expit(eta)) | ends)
        keywords["family"] = F.Binomial(F.links.Logit() if kind == "logit" else F.links.Probit())
    elif kind in ("poisson", "negative binomial"):
        data["y"] = rng.poisson(np.exp(-eta) * rng.gamma(2, 0.5, 200)) * ~ends
        keywords = {"family": F.Poisson()} if kind == "poisson" else {"model": sm.NegativeBinomial}
    elif kind == "cox":
        data["y"], data["event"] = rng.exponential(np.exp(eta)), 1 * ((rng.random(200) < 0.8) & ~ends)
        response = "Surv(y, event)"
    else:
        data["y"] = np.where(ends, 2, np.digitize(eta + rng.logistic(size=200), [-0.7, 0.7]))
        keywords["model"] = sm.MNLogit if kind == "multinomial" else OrderedModel
    data["rare"], data["c"] = 1.0 * rare, np.where(far, ratio * (1 + rng.random(200)), data.z)
    if in_a_sum:
        data["c"] = data.a + data.b + data.c / ratio
    return response, data, keywords


def llf_of_the_others(kind, data, columns):
    """Fit the rows that are not separated with statsmodels, on plain columns."""
    others = data[N_FAR:-2]
    y, exog = others.y, sm.add_constant(others[columns])
    if kind == "cox":
        model = sm.PHReg(y, others[columns], status=others.event)
        return model.loglike(model.fit().params)
    if kind == "ordered":
        return OrderedModel(y, others[columns], distr="probit").fit(method="newton", disp=False).llf
    classes = {"logit": sm.Logit, "probit": sm.Probit, "poisson": sm.Poisson, "multinomial": sm.MNLogit}
    model = classes.get(kind, sm.NegativeBinomial)(y, exog)
    return model.fit(method="bfgs", gtol=1e-7, maxiter=500, disp=False).llf


def widest(response, data, keywords):
    return aicext.compare([f"{response} ~ a + b + c + rare"], data, **keywords)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("in_a_sum", "ratio"), [(True, 1e8), (True, 1e10), (False, 1e7), (False, 1e10)])
def test_a_hidden_regressor_does_for_the_other_rows_what_it_would_alone(kind, in_a_sum, ratio):
    response, data, keywords = far_rows(kind, ratio, in_a_sum=in_a_sum)
    expected = llf_of_the_others(kind, data, ["a", "b", "z"])
    assert expected > llf_of_the_others(kind, data, ["a", "b"]) + 2
    selection = widest(response, data, keywords)
    assert selection.table.llf[0] == pytest.approx(expected, abs=1e-3)
    assert selection.best.llf == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["logit", "probit", "poisson", "cox"])
@pytest.mark.parametrize("in_a_sum", [True, False])
def test_far_rows_on_the_wrong_side_hold_its_coefficient_at_0(kind, in_a_sum):
    response, data, keywords = far_rows(kind, 1e10, in_a_sum=in_a_sum, effect=-0.6)
    expected = llf_of_the_others(kind, data, ["a", "b"])
    assert widest(response, data, keywords).table.llf[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["logit", "cox"])
@pytest.mark.parametrize("code", [1e13, 1e15, 3.4e38])
def test_a_code_beyond_reach_is_refused_until_it_is_made_missing(kind, code):
    response, data, keywords = far_rows(kind, code, in_a_sum=False)
    with pytest.raises(aicext.AicextError, match="into missing values"):
        widest(response, data, keywords)
    with pytest.warns(aicext.AicextWarning, match="left out"):
        selection = widest(response, data.assign(c=data.c.where(data.c < code)), keywords)
    assert selection.table.llf[0] == pytest.approx(llf_of_the_others(kind, data, ["a", "b", "z"]), abs=1e-3)


def test_what_a_subtraction_left_of_0_is_no_regressor():
    response, data, keywords = far_rows("logit", 1e17, in_a_sum=False)
    selection = widest(response, data.assign(c=data.c / 1e17), keywords)
    assert selection.table.llf[0] == pytest.approx(llf_of_the_others("logit", data, ["a", "b"]), abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_plain_separation_beside_nearly_equal_columns_needs_no_further_steps(kind, monkeypatch):
    monkeypatch.setattr(module, "maximize_rescaled", lambda *_, **__: pytest.fail("taken for far rows"))
    response, data, keywords = far_rows(kind, 1, in_a_sum=False)
    data["year"] = 2000 + np.arange(200) % 30
    formula = f"{response} ~ year + I(year ** 2) + I(year ** 3) + a + rare"
    selection = aicext.all_subsets(formula, data, keep="rare", **keywords)
    assert selection.table.notes.str.contains("separation").all()
    assert np.isfinite(selection.table.llf).all()
    assert selection.best.llf == pytest.approx(selection.table.llf[0], abs=1e-4)


def with_groups(ratio, *, in_a_sum):
    _, data, keywords = far_rows("poisson", ratio, in_a_sum=in_a_sum)
    return data.assign(g=(data.y + 2 * data.e).rank() // 20), keywords


def test_a_mixed_model_passes_far_rows_within_its_reach():
    data, keywords = with_groups(1e7, in_a_sum=False)
    others = aicext.compare(["y ~ a + b + z + (1 | g)"], data[N_FAR:], **keywords).table.llf[0]
    selection = aicext.compare(["y ~ a + b + c + (1 | g)"], data, **keywords)
    assert selection.table.llf[0] == pytest.approx(others, abs=1e-3)


@pytest.mark.parametrize(("in_a_sum", "ratio"), [(True, 1e9), (False, 1e30)])
def test_a_mixed_model_fails_beyond_its_reach(in_a_sum, ratio):
    data, keywords = with_groups(ratio, in_a_sum=in_a_sum)
    with pytest.warns(aicext.AicextWarning, match="into missing values"):
        selection = aicext.all_subsets("y ~ a + b + c + (1 | g)", data, keep=["a", "b"], **keywords)
    assert list(selection.table.model) == ["y ~ a + b + (1 | g)"]
