"""Every call that a diagnosis or a summary recommends works on that very selection."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import aicext
from aicext.inference.diagnosis import search_checks

pytestmark = pytest.mark.filterwarnings("ignore::aicext.AicextWarning")
POISSON = {"family": sm.families.Poisson()}
CALL = re.compile(r"(?:\.(?:rerank|bootstrap|average|predict|bias|result|diagnose)\([^()]*\))+")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc")).assign(g=np.arange(60) // 5)
    y = 6 + data.a + 0.2 * data.b + rng.normal(size=12)[data.g] + rng.standard_t(3, 60) / 2
    return data.assign(y=y, n=rng.poisson(np.exp(y / 2 - 1) * rng.gamma(1, 1, 60)), w=rng.uniform(1, 3, 60))


def from_dask(data):
    return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)


SELECTIONS = {
    "mixed": lambda d: aicext.all_subsets("y ~ a + b + c", d, model=sm.MixedLM, groups="g"),
    "series": lambda d: aicext.compare([sm.tsa.AutoReg(d.y, p, hold_back=3).fit() for p in range(4)]),
    "cox": lambda d: aicext.compare([smf.phreg(f"y ~ {x}", d).fit() for x in ("a", "a + b", "a + c")]),
    "fitted": lambda d: aicext.compare([smf.glm(f"n ~ {x}", d, **POISSON).fit() for x in "abc"]),
    "dask": lambda d: aicext.all_subsets("y ~ a + b + c", from_dask(d)),
    "best": lambda d: aicext.best_subsets("n ~ a + b + c", d, top=3, cluster="g", **POISSON),
    "stepwise": lambda d: aicext.stepwise("n ~ a + b + c", d, criterion="aicc", **POISSON),
    "qaic": lambda d: aicext.all_subsets("n ~ a + b + c", d, criterion="qaic", c_hat=1.2, **POISSON),
    "narrowed": lambda d: aicext.all_subsets("n ~ a + b + c", d, **POISSON).subset(delta=3),
    "sampled": lambda d: aicext.all_subsets("n ~ a + b + c", d, sampling_weights="w", **POISSON),
    "hac": lambda d: aicext.all_subsets(
        "y ~ a + b + c", d, fit_kwargs={"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}
    ),
    "scales": lambda d: aicext.compare([aicext.all_subsets(f"{y} ~ a + b", d) for y in ("y", "np.sqrt(y)")]),
    "links": lambda d: aicext.compare(
        [
            aicext.all_subsets("n ~ a + b", d, family=sm.families.Poisson(link()))
            for link in (sm.families.links.Log, sm.families.links.Sqrt)
        ]
    ),
}


@pytest.mark.filterwarnings("ignore:The Sqrt link")
@pytest.mark.parametrize("kind", SELECTIONS)
def test_advice_can_be_followed(kind, data, monkeypatch):
    monkeypatch.setattr(search_checks, "_LARGE_SEARCH", 1)
    selection = SELECTIONS[kind](data)
    found = selection.diagnose(reps=20, rng=0)
    calls = set(CALL.findall(" ".join([*found.checks.message, *str(selection.summary()).split()])))
    assert calls
    assert (".bootstrap()" in calls) == (kind not in ("series", "dask", "hac"))
    for call in calls:
        answer = eval(f"selection{call.replace('bootstrap()', 'bootstrap(4, rng=0)')}")
        if call == ".average()":
            assert answer.params.notna().all()


def test_following_the_advice_on_overdispersion_ends_the_caution(data):
    for kind in ("fitted", "qaic", "stepwise"):
        selection = SELECTIONS[kind](data)
        before = selection.diagnose(reps=20).checks.set_index("check").loc["overdispersion"]
        assert not before.ok
        after = eval(f"selection{CALL.search(before.message)[0]}")
        assert after.diagnose(reps=20).checks.set_index("check").ok["overdispersion"]
