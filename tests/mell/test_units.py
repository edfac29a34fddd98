"""A likelihood whose terms are groups of rows is measured with no code of its own in the package."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import aicext
from aicext import AicextError, AicextWarning
from aicext.inference.bootstrap import results as bootstrap
from aicext.mell import eic
from aicext.mell.replicates import mean_of
from aicext.mell.units import Units
from aicext.mle.grouped import GroupedRows
from aicext.mle.rowwise import Maxima, RowFit
from aicext.mle.status import Status


def correlation(groups):
    return (np.eye(len(groups)) + np.equal.outer(groups, groups)) / 2


class Exchangeable(sm.GLS):
    """Normal errors with a correlation of 1/2 within each group, as a random intercept would give."""

    def __init__(self, endog, exog, groups, **keywords):
        self.groups = pd.factorize(np.asarray(groups))[0]
        super().__init__(endog, exog, sigma=correlation(self.groups), **keywords)


@dataclass(frozen=True)
class GroupTerms:
    """One term per group. The parameters are the coefficients and the log of the scale."""

    model: Exchangeable
    taken: np.ndarray
    freq: np.ndarray

    def _totals(self, values):
        return (values @ np.equal.outer(self.model.groups, self.taken)).astype(float)

    def _residuals(self, params, endog):
        endog = self.model.endog if endog is None else endog
        return (endog - params[..., :-1] @ self.model.exog.T) @ self.model.cholsigmainv.T

    def loglikeobs(self, params, endog=None):
        whitened = stats.norm.logpdf(self._residuals(params, endog), scale=np.exp(params[..., -1:]))
        return self._totals(whitened + np.log(self.model.cholsigmainv.diagonal()))

    def score_obs(self, params):
        return approx_fprime(params, self.loglikeobs, centered=True)

    def hessian(self, params):
        return approx_hess(params, lambda at: self.loglikeobs(at) @ self.freq)

    def maximize(self, start=None, *, counts=None, endog=None):
        counts = np.atleast_2d(self.freq if counts is None else counts)
        by_row, endog = np.broadcast_arrays(
            counts @ np.equal.outer(self.taken, self.model.groups),
            self.model.endog if endog is None else endog,
        )
        params, ranks = [], []
        for weights, whitened in zip(by_row, endog @ self.model.cholsigmainv.T, strict=True):
            root = np.sqrt(weights)
            slopes, _, rank, _ = np.linalg.lstsq(self.model.wexog * root[:, None], whitened * root)
            variance = np.average((whitened - self.model.wexog @ slopes) ** 2, weights=weights)
            params.append([*slopes, np.log(variance) / 2])
            ranks.append(rank)
        params, k = np.array(params), np.array(ranks) + 1
        llf = (self.loglikeobs(params, endog) * counts).sum(axis=1)
        return Maxima(params, llf, k, np.where(k < params.shape[1], Status.ALIASED, Status.OK))

    def sample(self, params, rng, reps):
        covariance = np.exp(2 * params[-1]) * self.model.sigma
        return rng.multivariate_normal(self.model.exog @ params[:-1], covariance, reps, method="cholesky")

    def take(self, rows, freq=None):
        return replace(self, taken=self.taken[rows], freq=np.ones(len(rows)) if freq is None else freq)


class ExchangeableAdapter(aicext.Adapter):
    def likelihood(self, result):
        return aicext.Likelihood(result.llf, k=result.params.size + 1, nobs=result.nobs)

    def observations(self, model):
        return aicext.Observations(model.endog, "density", labels=model.data.row_labels)

    def rowwise(self, result):
        model, count = result.model, result.model.groups.max() + 1
        terms = GroupTerms(model, np.arange(count), np.ones(count))
        return RowFit(
            GroupedRows.of(terms, model.groups, model.endog, (model.exog,)), terms.maximize().params[0]
        )


aicext.register(Exchangeable, ExchangeableAdapter())


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    g = rng.permutation(np.repeat(np.arange(24), rng.integers(1, 6, 24)))
    x = rng.normal(size=g.size)
    y = 1 + 0.5 * x + rng.normal(size=24)[g] + rng.normal(size=g.size)
    return pd.DataFrame({"y": y, "x": x, "one": 1.0, "g": g, "school": g // 2})


def fitted(data, columns=("one", "x")):
    return Exchangeable(data.y, data[list(columns)], data.g).fit()


def estimates(data, columns=("one", "x"), correlated=True):
    """Plain generalised least squares."""
    result = sm.GLS(data.y, data[list(columns)], correlation(data.g.to_numpy()) if correlated else None).fit()
    return np.append(result.params, np.log(result.ssr / len(data)) / 2)


def loglike(params, data, columns=("one", "x"), correlated=True):
    """The joint normal density of some whole groups."""
    shape = correlation(data.g.to_numpy()) if correlated else np.eye(len(data))
    mean = data[list(columns)].to_numpy() @ params[:-1]
    return stats.multivariate_normal.logpdf(data.y, mean, np.exp(2 * params[-1]) * shape)


def leave_one_out(data, unit, **model):
    return sum(
        loglike(estimates(data, **model), own, **model)
        - loglike(estimates(data[data[unit] != label], **model), own, **model)
        for label, own in data.groupby(unit)
    )


def resampled(data, counts):
    """The data that some row counts stand for. A group that was drawn twice is two groups."""
    times = data.assign(counts=counts).groupby("g").counts
    assert (times.nunique() == 1).all()
    copies = np.repeat(np.arange(24), times.first().astype(int))
    return pd.concat([data[data.g == group].assign(g=new) for new, group in enumerate(copies)])


@pytest.mark.parametrize("unit", ["g", "school"])
def test_tic_sums_the_scores_of_whole_units(data, unit):
    params = estimates(data)
    scores = np.array(
        [approx_fprime(params, loglike, args=(own,), centered=True) for _, own in data.groupby(unit)]
    )
    expected = np.trace(np.linalg.solve(-approx_hess(params, loglike, args=(data,)), scores.T @ scores))
    found = aicext.bias(fitted(data), "tic", cluster=None if unit == "g" else data.school)
    assert found.estimate == pytest.approx(expected, rel=1e-5)
    assert found.notes[0].startswith("The 24 groups" if unit == "g" else "The 12 clusters")


@pytest.mark.parametrize("unit", ["g", "school"])
def test_loo_leaves_out_whole_units(data, unit):
    found = aicext.bias(fitted(data), "loo", cluster=None if unit == "g" else data.school)
    assert found.estimate == pytest.approx(leave_one_out(data, unit))


def test_eic_refits_resamples_of_whole_groups(data, monkeypatch):
    drawn, seen, draw = [], [], eic.draw_counts
    monkeypatch.setattr(eic, "draw_counts", lambda *task: drawn.append(draw(*task)) or drawn[-1])
    monkeypatch.setattr(eic, "mean_of", lambda values, noise: seen.append(values) or mean_of(values))
    aicext.bias(fitted(data), "eic", reps=8, rng=0)
    params, expected = estimates(data), []
    for counts in drawn[0]:
        resample = resampled(data, counts)
        refit = estimates(resample)
        gained = loglike(refit, resample) - loglike(params, resample)
        expected.append(gained + loglike(params, data) - loglike(refit, data))
    np.testing.assert_allclose(seen[0], expected, rtol=1e-8)


def test_parametric_draws_the_dependence_that_the_model_has(data):
    # Whitened, this is a normal linear model, whose bias is exactly kn / (n - k - 1).
    found, nobs = aicext.bias(fitted(data), "parametric", reps=2000, rng=0), len(data)
    assert found.estimate == pytest.approx(3 * nobs / (nobs - 4), abs=3.5 * found.se)
    with pytest.raises(AicextError, match="cannot allow for the clusters"):
        aicext.bias(fitted(data), "parametric", cluster=data.school)


def test_rivals_without_groups_are_measured_by_the_same_units_in_any_row_order(data):
    shuffled = data.sample(frac=1, random_state=0)
    rivals = {"rows": sm.OLS(data.y, data[["one", "x"]]).fit(), "groups": fitted(shuffled)}
    expected = {"rows": leave_one_out(data, "g", correlated=False), "groups": leave_one_out(data, "g")}
    table = aicext.compare(rivals).bias("loo")
    assert dict(zip(table.model, table.loo, strict=True)) == pytest.approx(expected)
    ranked = aicext.compare(rivals, criterion="loo").table.set_index("model")
    assert (ranked.loo / 2 + ranked.llf).to_dict() == pytest.approx(expected)


def test_a_search_ranks_by_the_bias_of_groups(data):
    table = aicext.all_subsets("y ~ x", data, model=Exchangeable, groups="g", criterion="loo").table
    expected = {"y ~ x": leave_one_out(data, "g"), "y ~ 1": leave_one_out(data, "g", columns=("one",))}
    assert dict(zip(table.model, table.loo / 2 + table.llf, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("criterion", ["aic", "tic"])
def test_a_selection_is_bootstrapped_by_group(data, criterion):
    rivals = {"x": fitted(data), "none": fitted(data, ["one"])}
    boot = aicext.compare(rivals, criterion=criterion).bootstrap(10, rng=0)
    assert boot.n_ranked == 10
    assert "each of 24 groups" in repr(boot)
    assert np.isfinite(boot.bias)


def test_a_formula_is_refitted_to_resamples_of_whole_groups(data, monkeypatch):
    drawn, draw = [], bootstrap.draw_counts
    monkeypatch.setattr(bootstrap, "draw_counts", lambda *task: drawn.append(draw(*task)) or drawn[-1])
    boot = aicext.compare(["y ~ x"], data, model=Exchangeable, groups="g").bootstrap(5, rng=0)
    expected = [estimates(resampled(data, counts))[:-1] for counts in drawn[0]]
    np.testing.assert_allclose(boot.coefficients, expected)


def test_a_group_with_a_level_of_its_own_is_left_out_whole(data):
    group = data.g.value_counts().index[0]
    data["rare"] = (data.index == data.index[data.g == group][0]).astype(float)
    model = {"columns": ("one", "x", "rare")}
    with pytest.warns(AicextWarning, match="no other group can predict"):
        found = aicext.bias(fitted(data, **model), "loo")
    assert list(found.left_out) == list(data.index[data.g == group])
    expected = sum(
        loglike(estimates(data, **model), own, **model)
        - loglike(estimates(data[data.g != label], **model), own, **model)
        for label, own in data[data.g != group].groupby("g")
    )
    assert found.estimate == pytest.approx(expected)


def test_clusters_that_split_a_group_are_refused(data):
    with pytest.raises(AicextError, match="splits groups"):
        aicext.bias(fitted(data), cluster=np.arange(len(data)) % 5)


def test_the_groupings_of_rivals_are_joined():
    pairs, shifted = np.array([0, 0, 1, 1, 2, 2, 3, 3]), np.array([0, 1, 1, 2, 3, 4, 4, 5])
    assert list(Units.of(np.ones(8), None, False, [pairs, shifted]).clusters) == [0] * 4 + [1] * 4
    with pytest.raises(AicextError, match="link all the rows"):
        Units.of(np.ones(8), None, False, [pairs, np.arange(8) % 2]).check_several()
