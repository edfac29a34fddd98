import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import aicext


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Inverting hessian")
def test_a_zero_inflated_fit_whose_starts_disagree_says_so_everywhere():
    rng = np.random.default_rng(127)
    data = pd.DataFrame({"one": 1.0, "x": rng.standard_t(2, 20), "w": rng.standard_t(2, 20)})
    data["y"] = rng.poisson(np.exp(rng.normal(1, 1, 20))) * (rng.random(20) > 0.4)
    model = sm.ZeroInflatedPoisson(data.y, data[["one", "x"]], exog_infl=data[["one", "w"]])
    lower = model.fit(np.zeros(4), maxiter=200, disp=False)
    assert np.abs(model.score(lower.params)).max() < 1e-2

    selection = aicext.all_subsets("y ~ x", data, model=type(model), model_kwargs={"exog_infl": "w"})
    place = selection.table.model.tolist().index("y ~ x")
    row = selection.table.iloc[place]
    assert row.llf > lower.llf + 1
    assert "several peaks" in row.notes
    assert not selection.exact
    assert "; ".join(aicext.likelihood(selection.result(place)).notes) == row.notes
