"""Each way out that a refusal names is followed here, and must lead to a table."""

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import aicext

F = sm.families
BINOMIAL, POISSON = {"family": F.Binomial()}, {"family": F.Poisson()}
TWEEDIE = {"family": F.Tweedie(var_power=1.5)}
CAUCHY, MIXED = {"model": aicext.CauchyModel}, {"model": sm.MixedLM, "groups": "g"}

# The left side and keywords that are refused, the advice, and the left side and keywords that follow it.
CASES = [
    ("yes", {}, "family=sm.families.Binomial", "yes", BINOMIAL),
    ("yes", {}, "model=aicext.LinearRegressionModel", "yes", {"model": aicext.LinearRegressionModel}),
    ("wins + losses", {}, r"inside I\(", "I(wins + losses)", {}),
    ("wins + losses", {"model": sm.Logit}, "in place of model=", "wins + losses", BINOMIAL),
    ("label", {}, "CategoricalModel", "label", {"model": aicext.CategoricalModel}),
    ("label", POISSON, "CategoricalModel, with no family", "label", {"model": aicext.CategoricalModel}),
    ("label", {"model": OrderedModel}, "ordered=True", "rank", {"model": OrderedModel}),
    ("grade", {"model": sm.Logit}, "condition on the left", "I(grade > 1)", {"model": sm.Logit}),
    ("claim", {"family": F.Gamma()}, r"Tweedie\(var_power=1.5\)", "claim", TWEEDIE),
    ("claim", POISSON, r"Tweedie\(var_power=1.5\)", "claim", TWEEDIE),
    ("I(hits / w)", POISSON, "exposure=", "hits", POISSON | {"exposure": "w"}),
    ("y", TWEEDIE, "Gaussian family", "y", {"family": F.Gaussian()}),
    ("I(wins / w)", BINOMIAL, "trials as var_weights", "I(wins / w)", BINOMIAL | {"var_weights": "w"}),
    ("share", BINOMIAL, "BetaModel", "share", {"model": BetaModel}),
    ("I(wins / w)", {"model": BetaModel}, "0.998", "I(0.001 + 0.998 * wins / w)", {"model": BetaModel}),
    ("hits", POISSON | {"fit_kwargs": {"scale": "X2"}}, "'qaic'", "hits", POISSON | {"criterion": "qaic"}),
    ("yes", BINOMIAL | {"criterion": "qaic", "c_hat": 2}, "'aic', with no c_hat", "yes", BINOMIAL),
    ("hits", POISSON | {"weights": "w"}, "var_weights=", "hits", POISSON | {"var_weights": "w"}),
    ("y", {"var_weights": "w"}, "weights= in WLS", "y", {"weights": "w"}),
    ("yes", BINOMIAL | {"exposure": "w"}, "offset=", "yes", BINOMIAL | {"offset": "z"}),
    (
        "seen",
        {"model": TruncatedLFPoisson, "exposure": "w"},
        "offset=",
        "seen",
        {"model": TruncatedLFPoisson, "offset": "log_w"},
    ),
    ("sparse", {"model": TruncatedLFPoisson}, "hurdle", "sparse", {"model": HurdleCountModel}),
    (
        "sparse",
        {"model": HurdleCountModel, "exposure": "w"},
        "zero-inflated",
        "sparse",
        {"model": sm.ZeroInflatedPoisson, "exposure": "w"},
    ),
    ("y", {"model": sm.MixedLM}, "groups=", "y", MIXED),
    ("y", MIXED | {"fit_kwargs": {"reml": True}}, "reml=False", "y", MIXED | {"fit_kwargs": {"reml": False}}),
    (
        "y",
        MIXED | {"model_kwargs": {"vc_formula": {"z": "0 + z"}}},
        "re_formula",
        "y",
        MIXED | {"model_kwargs": {"re_formula": "~ z"}},
    ),
    ("y", {"model": sm.RLM}, "CauchyModel", "y", CAUCHY),
    ("tied", CAUCHY, "model_kwargs=", "tied", CAUCHY | {"model_kwargs": {"scale": 1.0}}),
    (
        "y",
        CAUCHY | {"fit_kwargs": {"cov_type": "HC3"}},
        "'HC1'",
        "y",
        CAUCHY | {"fit_kwargs": {"cov_type": "HC1"}},
    ),
    (
        "y",
        {"model": sm.OLS, "fit_kwargs": {"cov_kwds": {"groups": "g"}}},
        "cov_type='cluster'",
        "y",
        {"model": sm.OLS, "fit_kwargs": {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}},
    ),
]


@pytest.mark.parametrize(("left", "keywords", "advice", "new_left", "new_keywords"), CASES)
def test_the_way_out_works(data, left, keywords, advice, new_left, new_keywords):
    label = data.grade.map(dict(enumerate("abcd")))
    data = data.assign(
        label=label,
        rank=label.astype("category").cat.as_ordered(),
        log_w=np.log(data.w),
        tied=data.y * (data.index % 4 == 0),
    )
    with pytest.raises(aicext.AicextError, match=advice):
        _ = aicext.compare([f"{left} ~ x"], data, **keywords).best
    selection = aicext.compare([f"{new_left} ~ x"], data, **new_keywords)
    assert aicext.likelihood(selection.best).llf == pytest.approx(selection.table.llf[0])
