"""Models that users write, with and without an adapter."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.miscmodels.tmodel import TLinearModel

import aicext
from aicext import AicextError, FitError, likelihood
from aicext.families.adapter import adapter_for

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ModelWarning", "ignore::RuntimeWarning", "ignore:df_"
)


class Normal(GenericLikelihoodModel):
    def __init__(self, endog, exog, **keywords):
        super().__init__(endog, exog, extra_params_names=["scale"], **keywords)

    def loglikeobs(self, params):
        return (
            -0.5 * np.log(2 * np.pi) - np.log(params[-1]) - 0.5 * (self.residuals(params) / params[-1]) ** 2
        )

    def residuals(self, params):
        return self.endog - self.exog @ params[:-1]


class Laplace(Normal):
    def loglikeobs(self, params):
        return -np.log(2) - params[-1] - np.abs(self.residuals(params)) * np.exp(-params[-1])


class Counts(GenericLikelihoodModel):
    def nloglikeobs(self, params):
        return -stats.nbinom.logpmf(
            self.endog, 1 / params[-1], 1 / (1 + params[-1] * np.exp(self.exog @ params[:-1]))
        )

    def fit(self, maxiter=50, **keywords):
        self.exog_names.append("alpha")
        return super().fit(np.append(np.zeros(self.exog.shape[1]), 0.5), maxiter=maxiter, **keywords)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e4, 1), (1e9, 1e6), (0, 1e-8)])
def test_the_maximum_is_reached_at_any_scale(shift, unit, data, capsys):
    data = data.assign(y=shift + unit * data.y, year=2000 + data.x)
    selection = aicext.compare(["y ~ year + I(year**2)", "y ~ 0 + x"], data, model=Normal)
    plain = [smf.ols(formula, data).fit() for formula in ("y ~ x + I(x**2)", "y ~ 0 + x")]
    np.testing.assert_allclose(selection.table.llf, [each.llf for each in plain], atol=1e-5)
    assert selection.table.k.tolist() == [4, 2]
    assert selection.best.bse[2] == pytest.approx(plain[0].bse.iloc[2] * np.sqrt(237 / 240), rel=1e-3)
    assert likelihood(selection.best).llf == pytest.approx(plain[0].llf, abs=1e-5)
    assert not capsys.readouterr().out


def test_a_class_with_its_own_fit(data):
    selection = aicext.all_subsets("hits ~ x + z", data, model=Counts, fit_kwargs={"cov_type": "HC0"})
    plain = smf.negativebinomial("hits ~ x", data).fit(disp=False, cov_type="HC0")
    assert selection.table.llf[0] == pytest.approx(plain.llf)
    np.testing.assert_allclose(selection.best.bse, plain.bse, rtol=1e-3)
    assert "alpha" in selection.best.summary().as_text()


def test_a_likelihood_with_kinks(data):
    scale = np.abs(smf.quantreg("y ~ x", data).fit(p_tol=1e-10).resid).mean()
    llf = aicext.compare(["y ~ x"], data, model=Laplace).table.llf[0]
    assert llf == pytest.approx(-len(data) * (1 + np.log(2 * scale)), abs=1e-4)


def test_a_generic_model_from_statsmodels(data):
    endog = 50 + np.random.default_rng(0).standard_t(3, len(data))
    llf = aicext.compare(["y ~ 1"], data.assign(y=endog), model=TLinearModel).table.llf[0]
    assert llf == pytest.approx(
        stats.t.logpdf(endog, *stats.t.fit(endog, 3, loc=50, scale=1)).sum(), abs=1e-5
    )


@pytest.mark.parametrize("seed", range(3))
def test_rounding_error_at_a_limit_is_not_climbed(seed, data):
    data = data.assign(y=data.x + np.random.default_rng(seed).uniform(size=len(data)))
    llf = aicext.compare(["y ~ x"], data, model=TLinearModel).table.llf[0]
    assert llf == pytest.approx(smf.ols("y ~ x", data).fit().llf, abs=2e-3)
    llf = aicext.compare(["wins ~ w"], data.sample(200, random_state=seed), model=Counts).table.llf[0]
    plain = smf.poisson("wins ~ w", data.sample(200, random_state=seed)).fit(disp=False)
    assert llf == pytest.approx(plain.llf, abs=2e-3)


def test_aliased_columns_and_perfect_fits(data):
    with pytest.warns(aicext.AicextWarning, match="perfectly|no maximum"):
        table = aicext.compare(
            ["y ~ x", "y ~ x + I(2 * x)", "y ~ copy"], data.assign(copy=data.y), model=Normal
        ).table
    assert table.k.tolist() == [3, 3]
    assert table.delta.max() < 1e-6


def test_the_default_optimiser_is_not_believed(data):
    result = Normal(1e6 + data.y, data[["one", "x", "w"]]).fit(disp=False)
    assert result.llf < smf.ols("y ~ x + w", data).fit().llf - 1
    with pytest.raises(FitError, match="not at its maximum"):
        likelihood(result)


@pytest.mark.parametrize("method", ["tic", "loo", "eic"])
def test_bias_by_numerical_derivatives(method, data):
    data, options = data.head(40), {"reps": 20, "rng": 0} if method == "eic" else {}
    own = aicext.compare(["y ~ x"], data, model=Normal).best
    expected = aicext.bias(smf.ols("y ~ x", data).fit(), method, **options).estimate
    assert aicext.bias(own, method, **options).estimate == pytest.approx(expected, rel=1e-3)


def test_what_a_likelihood_alone_cannot_give(data):
    class Whole(GenericLikelihoodModel):
        def loglike(self, params):
            return stats.norm.logpdf(self.endog, self.exog @ params).sum()

    with pytest.raises(AicextError, match="loglikeobs"):
        aicext.tic(aicext.compare(["y ~ x"], data, model=Whole).best)
    with pytest.raises(AicextError, match="cannot be drawn"):
        aicext.bias(aicext.compare(["y ~ x"], data, model=Normal).best, "parametric", reps=10)
    with pytest.raises(AicextError, match="no keyword 'weights'"):
        aicext.compare(["y ~ x"], data, model=Normal, weights="w")


def test_against_another_class_there_is_a_warning(data):
    with pytest.warns(aicext.AicextWarning, match="mass or a density"):
        aicext.compare({"own": aicext.Candidate("y ~ x", model=Normal), "linear": "y ~ x"}, data)


def test_a_subclass_keeps_its_adapter_only_while_it_keeps_its_likelihood():
    class Renamed(sm.OLS):
        pass

    class Changed(sm.OLS):
        def loglike(self, params):
            return 0.0

    assert adapter_for(Renamed) is adapter_for(sm.OLS)
    with pytest.raises(AicextError, match="register"):
        adapter_for(Changed)


def test_an_adapter_of_two_methods_serves_compare_and_the_searches(data):
    class Outside:
        def __init__(self, endog, exog):
            self.y, self.x = np.asarray(endog), np.asarray(exog)

        def fit(self):
            params = np.linalg.lstsq(self.x, self.y)[0]
            return SimpleNamespace(model=self, params=params, errors=self.y - self.x @ params)

    class OutsideAdapter(aicext.Adapter):
        def likelihood(self, result):
            llf = stats.norm.logpdf(result.errors, 0, result.errors.std()).sum()
            return aicext.Likelihood(llf, result.params.size + 1, len(result.errors))

        def observations(self, model):
            return aicext.Observations(model.y, "density")

    with pytest.raises(AicextError, match="instance"):
        aicext.register(Outside, OutsideAdapter)
    aicext.register(Outside, OutsideAdapter())
    expected = aicext.all_subsets("y ~ x + z + w", data).table
    np.testing.assert_allclose(
        aicext.all_subsets("y ~ x + z + w", data, model=Outside).table.aic, expected.aic
    )
    for search in (aicext.best_subsets, aicext.stepwise):
        assert search("y ~ x + z + w", data, model=Outside).table.aic[0] == pytest.approx(expected.aic[0])
    fits = {"outside": Outside(data.y, data[["one", "x"]]).fit(), "ols": smf.ols("y ~ x", data).fit()}
    assert aicext.compare(fits).table.delta.max() < 1e-8
    assert isinstance(aicext.compare(["y ~ x"], data, model=Outside).best.model, Outside)


class ScaleFirst(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return stats.norm.logpdf(self.endog, self.exog @ params[1:], params[0])

    def fit(self, name="sigma"):
        self.exog_names[:0] = [name] if name else []
        return super().fit(np.append(1.0, np.zeros(self.exog.shape[1])), disp=False)


def test_coefficients_are_found_behind_other_parameters(data):
    data = data.assign(year=2000 + data.x, y=1e4 + data.y)
    found, plain = (aicext.all_subsets("y ~ year + z", data, model=model) for model in (ScaleFirst, sm.OLS))
    pd.testing.assert_frame_equal(found.coefficients, plain.coefficients, rtol=1e-4)
    assert aicext.compare(["y ~ x + I(2 * x)"], data, model=ScaleFirst).table.k[0] == 3
    misnamed = aicext.compare(["y ~ x"], data, model=ScaleFirst, fit_kwargs={"name": None})
    with pytest.raises(AicextError, match="parameters without names"):
        misnamed.average().summary()


def test_aliased_columns_are_refused_where_their_names_are_not_on_their_coefficients(data):
    with pytest.raises(AicextError, match="k is not known"):
        aicext.compare(["y ~ x + I(2 * x)"], data, model=ScaleFirst, fit_kwargs={"name": None})


def test_each_equation_loses_its_aliased_columns(data):
    class Spread(GenericLikelihoodModel):
        def loglikeobs(self, params):
            mean, log_scale = params.reshape(2, -1) @ self.exog.T
            return stats.norm.logpdf(self.endog, mean, np.exp(log_scale))

        def fit(self, maxiter=500):
            return super().fit(np.zeros(2 * self.exog.shape[1]), maxiter=maxiter)

    table = aicext.compare(["y ~ yes", "y ~ yes + I(1 - yes)"], data, model=Spread).table
    groups = [stats.norm.logpdf(y, y.mean(), y.std(ddof=0)).sum() for _, y in data.y.groupby(data.yes)]
    np.testing.assert_allclose(table.llf, sum(groups))
    assert table.k.tolist() == [4, 4]


@pytest.mark.parametrize("placeholder", [None, np.zeros(240), np.ones(240)])
def test_a_model_without_regressors_has_no_coefficients(placeholder, data):
    class Amounts(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return stats.gamma.logpdf(self.endog, params[0], scale=params[1])

    result = Amounts(data.amount, placeholder).fit([1.0, 1.0], disp=False)
    expected = stats.gamma.logpdf(data.amount, *stats.gamma.fit(data.amount, floc=0)).sum()
    assert aicext.aic(result) == pytest.approx(4 - 2 * expected)
    assert aicext.compare([result]).coefficients.empty


def test_a_class_that_a_formula_cannot_start(data):
    class Uncounted(GenericLikelihoodModel):
        loglikeobs, residuals = Normal.loglikeobs, Normal.residuals

    class Demanding(Normal):
        def __init__(self, endog, exog, df):
            super().__init__(endog, exog)

    with pytest.raises(AicextError, match="extra_params_names"):
        aicext.compare(["y ~ x"], data, model=Uncounted)
    with pytest.raises(AicextError, match=r"'df'.*model_kwargs"):
        aicext.compare(["y ~ x"], data, model=Demanding)


def test_a_parameter_at_its_limit_does_not_hold_back_the_others(data):
    selection = aicext.compare(["wins ~ w"], data, model=Counts)
    plain = smf.poisson("wins ~ w", data).fit(disp=False)
    assert "boundary" in selection.table.notes[0]
    np.testing.assert_allclose(selection.best.params[:2], plain.params, rtol=1e-3)
    np.testing.assert_allclose(selection.best.bse, [*plain.bse, np.nan], rtol=0.02)
