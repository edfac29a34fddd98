import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture
def sites():
    """Responses of every kind in 15 groups `g` of 8 rows. `h` is crossed with them."""
    rng, n = np.random.default_rng(0), 120
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "t": rng.uniform(1, 3, n)})
    frame = frame.assign(g=np.arange(n) // 8, h=np.arange(n) % 5)
    eta = 0.5 * frame.x + 0.8 * rng.normal(size=15)[frame.g]
    return frame.assign(
        y=eta + rng.normal(size=n),
        n=rng.poisson(frame.t * np.exp(eta)),
        wide=rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta))),
        gappy=rng.poisson(np.exp(1.5 + eta)) * (rng.random(n) > expit(frame.z - 1)),
        event=(rng.random(n) < expit(eta)) * 1,
        hits=rng.binomial(6, expit(eta)),
        share=rng.beta(9 * expit(eta), 9 * expit(-eta)),
        amount=rng.gamma(4, np.exp(eta)),
        grade=pd.cut(eta + rng.normal(size=n), [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]),
    )
