"""How the benchmarks take times."""

import os
import platform
import time
from importlib.metadata import version


def fastest(work, budget=2.0, most=7):
    """Return the least time of several runs, and the last answer.

    Only work that takes over 20 s runs once, so that imports and numba's cache are not counted.
    """
    times = []
    while len(times) < most and (sum(times) < budget or (len(times) == 1 and times[0] < 20)):
        start = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - start)
    return min(times), answer


def header():
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("statsmodels", "pandas", "numpy", "scipy", "numba")
    )
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {packages}"
