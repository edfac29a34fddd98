"""The mean expected log likelihood (MELL), by Monte Carlo from a known truth.

`run` cuts the samples into blocks. A truth (`truths`, `fitted_truth`) draws each block and shows it to each
candidate as `samples`. `measure` fits the candidate to them and scores the fits on new data, by `quadrature`
where it can. `results` joins the blocks into a table, and asks `tails` whether each mean exists.
`divergence` gives the distance that MELL stands for, between two known distributions.
"""

from aicext.simulate.divergence import kl_divergence
from aicext.simulate.results import MellSimulation
from aicext.simulate.run import simulate_mell

__all__ = ["MellSimulation", "kl_divergence", "simulate_mell"]
