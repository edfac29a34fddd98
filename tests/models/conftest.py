import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    n = 120
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "g": rng.choice(["a", "b", "c"], n),
            "w": rng.uniform(0.5, 3, n),
            "f": rng.integers(0, 4, n),
            "site": rng.integers(12, size=n),
            "year": rng.integers(7, size=n),
        },
        index=rng.permutation(n) + 1000,
    )
    frame["y"] = 1 + 2 * frame.x + (frame.g == "b") + rng.normal(size=n) * (1 + abs(frame.z))
    utility = np.outer(frame.x, [0, 1, -1]) + rng.gumbel(size=(n, 3))
    frame["label"] = np.array(["bus", "car", "foot"])[utility.argmax(axis=1)]
    return frame


@pytest.fixture
def exog(data):
    return data[["x", "z"]].assign(const=1.0)[["const", "x", "z"]]
