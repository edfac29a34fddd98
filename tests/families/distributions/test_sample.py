import numpy as np
from scipy import stats

from aicext.families.distributions._compat import censored_bounds
from aicext.families.distributions.sample import Sample


def test_the_empirical_distribution_of_right_censored_values_is_kaplan_and_meiers():
    rng = np.random.default_rng(0)
    times, limits = rng.integers(1, 30, 80), rng.integers(1, 28, 80)
    data = stats.CensoredData.right_censored(np.minimum(times, limits), times > limits)
    points, mass = Sample(*censored_bounds(data), np.ones(80)).empirical()
    np.testing.assert_allclose(mass.cumsum()[:-1], stats.ecdf(data).cdf.evaluate(points[:-1]), atol=1e-5)
