"""A table in; text, HTML, LaTeX or a figure out. matplotlib is imported only when something is drawn."""

from aicext.display.likelihood import plot_bias, plot_mell
from aicext.display.terms import plot_coefficients, plot_importance, plot_ranking

__all__ = ["plot_bias", "plot_coefficients", "plot_importance", "plot_mell", "plot_ranking"]
