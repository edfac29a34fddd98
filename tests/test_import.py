import subprocess
import sys

import aicext

SMALL_SEARCH = """
import sys, aicext, statsmodels.api as sm
aicext.best_subsets("TOTEMP ~ .", sm.datasets.longley.load_pandas().data).summary()
print(*sorted({"numba", "dask", "matplotlib"} & sys.modules.keys()))
"""


def test_a_small_search_loads_no_heavy_or_optional_package():
    run = subprocess.run([sys.executable, "-c", SMALL_SEARCH], capture_output=True, text=True, check=True)
    assert run.stdout.split() == []


def test_every_public_name_is_there_and_no_other():
    assert all(callable(getattr(aicext, name)) for name in aicext.__all__)
    assert "simulate_mell" in dir(aicext)
    assert not hasattr(aicext, "simulate_mel")
