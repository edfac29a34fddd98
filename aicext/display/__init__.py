"""A table in; text, HTML, LaTeX or a figure out. matplotlib is imported only when something is drawn."""

from aicext.display.criterion import plot_candidates, plot_order_grid, plot_orders
from aicext.display.distributions import plot_distributions
from aicext.display.effects import plot_effect
from aicext.display.forest import plot_coefficients
from aicext.display.likelihood import plot_bias, plot_mell
from aicext.display.terms import plot_importance, plot_ranking

__all__ = [
    "plot_bias",
    "plot_candidates",
    "plot_coefficients",
    "plot_distributions",
    "plot_effect",
    "plot_importance",
    "plot_mell",
    "plot_order_grid",
    "plot_orders",
    "plot_ranking",
]
