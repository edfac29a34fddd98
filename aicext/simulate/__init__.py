"""The mean expected log likelihood, by Monte Carlo."""

from aicext.simulate.results import MellSimulation
from aicext.simulate.run import simulate_mell

__all__ = ["MellSimulation", "simulate_mell"]
