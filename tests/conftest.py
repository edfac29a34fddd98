import pytest
import statsmodels.formula
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# statsmodels 0.14 has patsy alone.
OPTIONS = getattr(statsmodels.formula, "options", None)


@pytest.fixture(params=["patsy", "formulaic"] if OPTIONS else ["patsy"])
def formula_engine(request, monkeypatch):
    """Run with statsmodels' formulas on each engine that it has."""
    if OPTIONS:
        monkeypatch.setattr(OPTIONS, "formula_engine", request.param)
    return request.param
