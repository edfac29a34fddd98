"""The quantiles of a linear model's trace, against plain simulation."""

import numpy as np
import pytest

from aicext.families.gaussian import Gaussian
from aicext.mell.calibration import trace_quantiles
from aicext.mell.units import FitWithUnits, ResamplingOptions, Units
from aicext.mle.regression import Regression

LEVELS = np.array([0.01, 0.5, 0.99])
ROWS = np.arange(200)
DESIGNS = {
    "no columns": lambda rng: np.zeros((200, 0)),
    "a mean": lambda rng: np.ones((200, 1)),
    "many columns": lambda rng: rng.normal(size=(200, 19)),
    "far rows": lambda rng: np.column_stack([np.ones(200), rng.lognormal(0, 1.3, (200, 3))]),
    "rare levels": lambda rng: np.eye(4)[np.digitize(ROWS, [2, 5, 10])],
    "levels of one row": lambda rng: np.eye(4)[np.minimum(ROWS, 3)],
    "many small levels": lambda rng: np.eye(19)[np.minimum(ROWS // 2, 18)],
}


def simulated(exog, rng):
    """Take tr(J⁻¹K) from the scores and the information of each sample's least squares fit."""
    errors = rng.normal(size=(8000, len(exog)))
    residuals = errors - errors @ exog @ np.linalg.pinv(exog)
    squares = residuals**2 / (residuals**2).mean(axis=1, keepdims=True)
    hat = np.diag(exog @ np.linalg.pinv(exog))
    return squares @ hat + ((squares - 1) ** 2).sum(axis=1) / (2 * len(exog)) + np.isclose(hat, 1).sum()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", DESIGNS)
def test_quantiles_are_those_of_many_samples(name, weighted):
    rng = np.random.default_rng(0)
    exog = DESIGNS[name](rng)
    weights, freq = (
        (rng.uniform(0.2, 3, 200), 1 + ROWS % 2) if weighted else (np.ones(200), np.ones(200, int))
    )
    model = Regression(Gaussian(), rng.normal(size=200), (exog, np.ones((200, 1))), None, weights, freq)
    fit = FitWithUnits(model.fit()[0], Units(model.freq))
    # So few samples could not give these quantiles.
    found = trace_quantiles(fit, LEVELS, ResamplingOptions(reps=2))
    traces = simulated(np.repeat(exog * np.sqrt(weights)[:, None], freq, axis=0), rng)
    expected, of_200 = np.quantile(traces, LEVELS), np.quantile(traces.reshape(200, -1), LEVELS, axis=0).T
    error_of_200 = np.sqrt(np.mean((of_200 - expected) ** 2, axis=0))
    assert (np.abs(found - expected) < np.maximum(1.5 * error_of_200, [0.1, 0.05, 0])).all()
    assert 0.004 < np.mean(traces > found[2]) < 0.016
