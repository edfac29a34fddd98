import inspect
from dataclasses import fields

import pytest
import statsmodels.api as sm

import aicext
from aicext import api
from aicext.ranking.candidates import settings_of


@pytest.mark.parametrize("call", [aicext.compare, aicext.all_subsets, aicext.best_subsets, aicext.stepwise])
def test_every_shared_keyword_reaches_the_request(call, monkeypatch):
    class Posed(Exception):
        pass

    def stop(request):
        raise Posed(request)

    monkeypatch.setattr(api.Request, "__post_init__", stop)
    shared = inspect.signature(aicext.compare).parameters.keys() - {"candidates", "eval_env"}
    given = {name: name for name in shared} | {
        "model": sm.GLM,
        "family": sm.families.Poisson(),
        "model_kwargs": {"a": 1},
        "fit_kwargs": {"b": 2},
        "criterion": "qaic",
        "c_hat": 2.0,
    }
    with pytest.raises(Posed) as posed:
        call("y ~ x", **given)
    (request,) = posed.value.args
    received = {field.name: getattr(request, field.name) for field in fields(request)}
    received |= settings_of(request.shared) | {
        "criterion": request.criterion.name,
        "c_hat": request.criterion.c_hat,
    }
    assert {name: received.get(name) for name in shared} == given
